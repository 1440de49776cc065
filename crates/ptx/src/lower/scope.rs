//! The names inside one function, through its nested scopes.

use rustc_hash::FxHashMap;

use super::Global;
use crate::ir::{Label, Register};
use crate::syntax::{Signature, Variable};

#[derive(Clone, Copy)]
pub enum Symbol<'m> {
    /// A register, or the first of a vector's consecutive registers, with the number of lanes.
    Register(Register, u32),
    /// A `.local` variable, a `.func`'s parameter or a call's argument, at an offset in the frame.
    Frame(u32, &'m Variable<'m>),
    /// The array that takes the rest of a variadic function's arguments. The register has its `.local` address.
    Unsized(Register, &'m Variable<'m>),
    /// A kernel's parameter, at an offset in its arguments.
    Argument(u32, &'m Variable<'m>),
    Global(Global<'m>),
    Label(Label),
    Prototype(&'m Signature<'m>),
    Targets(&'m [(&'m str, Option<u32>)]),
}

#[derive(Clone, Copy)]
pub enum Found<'m> {
    Symbol(Symbol<'m>),
    /// One register of a family such as `%r<9>`. Only those in use get a number in the IR.
    Member(&'m Variable<'m>, u32),
}

/// A name, and whether it is the prefix of a family.
type Key<'m> = (&'m str, bool);

#[derive(Default)]
pub struct Scopes<'m> {
    /// Each key's meanings with their depths, the innermost last.
    names: FxHashMap<Key<'m>, Vec<(usize, Found<'m>)>>,
    /// The keys that each open scope declares.
    open: Vec<Vec<Key<'m>>>,
}

impl<'m> Scopes<'m> {
    pub fn open(&mut self) {
        self.open.push(Vec::new());
    }

    pub fn close(&mut self) {
        for key in self.open.pop().into_iter().flatten() {
            self.names.get_mut(&key).and_then(Vec::pop);
        }
    }

    /// Returns false if the innermost scope has the name already.
    pub fn declare(&mut self, name: &'m str, symbol: Symbol<'m>) -> bool {
        self.insert((name, false), Found::Symbol(symbol))
    }

    pub fn declare_family(&mut self, family: &'m Variable<'m>) -> bool {
        self.insert((family.name, true), Found::Member(family, 0))
    }

    fn insert(&mut self, key: Key<'m>, meaning: Found<'m>) -> bool {
        let depth = self.open.len();
        let meanings = self.names.entry(key).or_default();
        if meanings.last().is_some_and(|(other, _)| *other == depth) {
            return false;
        }
        meanings.push((depth, meaning));
        self.open[depth - 1].push(key);
        true
    }

    pub fn find(&self, name: &str) -> Option<Found<'m>> {
        let names: &FxHashMap<Key<'_>, _> = &self.names;
        let mut best = names.get(&(name, false)).and_then(|meanings| meanings.last().copied());
        // A family's prefix can end in digits itself, so each split of the trailing digits is a candidate.
        let digits = name.bytes().rev().take(10).take_while(u8::is_ascii_digit).count();
        for length in 1..=digits {
            let (prefix, suffix) = name.split_at(name.len() - length);
            let (Some(families), Ok(index)) = (names.get(&(prefix, true)), suffix.parse()) else { continue };
            for &(depth, meaning) in families.iter().rev() {
                if let Found::Member(family, _) = meaning
                    && Some(index) < family.count
                    && (length == 1 || !suffix.starts_with('0'))
                    && best.is_none_or(|(other, _)| other < depth)
                {
                    best = Some((depth, Found::Member(family, index)));
                }
            }
        }
        best.map(|(_, meaning)| meaning)
    }
}
