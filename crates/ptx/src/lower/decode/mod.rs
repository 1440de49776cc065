//! Gives each instruction its meaning, with one file for each family of opcodes.
//!
//! A decoder takes the modifiers that it knows. One that is left over refuses the instruction by name.

mod control;
mod convert;
mod float;
mod image;
mod integer;
mod matrix;
mod memory;
mod operand;
mod sync;
mod video;

use super::body::Body;
use crate::error::Result;
use crate::ir::{Guard, Op, Operand, Register};
use crate::{Error, Type, syntax};

pub fn instruction<'m>(body: &mut Body<'_, 'm>, source: &'m syntax::Instruction<'m>) -> Result<()> {
    let mut decoder = Decoder { body, source, modifiers: source.modifiers.clone() };
    decoder.body.line = source.position.line;
    decoder.body.converged = false;
    decoder.body.guard = match source.guard {
        Some((name, negated)) => Some(Guard { register: decoder.predicate(name)?, negated }),
        None => None,
    };
    decoder.decode()?;
    decoder.no_modifier_left()
}

struct Decoder<'d, 'b, 'm> {
    body: &'d mut Body<'b, 'm>,
    source: &'m syntax::Instruction<'m>,
    /// Those not yet taken.
    modifiers: Vec<&'m str>,
}

const INTEGERS: &[Type] = &[Type::U16, Type::U32, Type::U64, Type::S16, Type::S32, Type::S64];
const BITS: &[Type] = &[Type::B16, Type::B32, Type::B64];
const HALVES: &[Type] = &[Type::F16, Type::F16x2, Type::Bf16, Type::Bf16x2];
const FLOATS: &[Type] = &[Type::F32, Type::F64];
const WORDS: &[Type] = &[Type::U32, Type::S32];

impl<'m> Decoder<'_, '_, 'm> {
    fn decode(&mut self) -> Result<()> {
        let is_cluster_opcode = matches!(self.source.opcode, "mapa" | "getctarank" | "clusterlaunchcontrol");
        if is_cluster_opcode || self.modifiers.iter().any(|modifier| modifier.contains("cluster")) {
            return Err(self.refuse("cluster instruction"));
        }
        let is_float = || self.modifiers.iter().filter_map(|name| Type::from_name(name)).any(Type::is_float);
        match self.source.opcode {
            "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" if is_float() => self.float(),
            "fma" | "rcp" | "sqrt" | "rsqrt" | "copysign" | "sin" | "cos" | "lg2" | "ex2" | "tanh" => self.float(),
            "add" | "sub" | "mad" if self.modifiers.contains(&"cc") => self.carry(),
            "addc" | "subc" | "madc" => self.carry(),
            "add" | "sub" | "div" | "rem" | "abs" | "neg" | "min" | "max" | "sad" => self.arithmetic(),
            "mul" | "mad" | "mul24" | "mad24" | "dp4a" | "dp2a" => self.multiply(),
            "and" | "or" | "xor" | "not" | "cnot" | "shl" | "shr" | "shf" | "prmt" => self.logic(),
            "lop3" => self.lop3(),
            "popc" | "clz" | "bfind" | "fns" | "brev" | "bfe" | "bfi" | "bmsk" | "szext" => self.bit_field(),
            "set" | "setp" => self.compare(),
            "selp" | "slct" => self.select(),
            "testp" => self.test(),
            "cvt" if self.modifiers.contains(&"pack") => self.convert_pack(),
            "cvt" => self.convert(),
            "mov" => self.mov(),
            "ld" | "ldu" => self.load(),
            "st" => self.store(),
            "atom" | "red" => self.atomic(),
            "cp" => self.copy_async(),
            "mbarrier" => self.memory_barrier(),
            "cvta" | "isspacep" => self.address_space(),
            "alloca" | "stacksave" | "stackrestore" => self.stack(),
            "membar" | "fence" => self.fence(),
            "prefetch" | "prefetchu" | "applypriority" | "discard" | "createpolicy" | "pmevent" | "griddepcontrol"
            | "setmaxnreg" => self.hint(),
            "bar" | "barrier" => self.barrier(),
            "shfl" | "vote" | "match" | "redux" | "elect" => self.warp(),
            "activemask" => self.ty(&[&[Type::B32]]).and_then(|ty| self.plain(Op::ActiveMask, ty, &[])),
            "nanosleep" => self.ty(&[&[Type::U32]]).and_then(|ty| self.effect(Op::Sleep, &[ty])),
            "bra" | "brx" => self.branch(),
            "call" => self.call(),
            "ret" => self.ret(),
            "exit" => self.effect(Op::Exit, &[]),
            "trap" | "brkpt" => self.effect(Op::Trap, &[]),
            "mma" | "wmma" | "ldmatrix" | "stmatrix" | "movmatrix" => self.matrix(),
            "wgmma" | "tcgen05" => Err(self.refuse("matrix instruction")),
            "tex" | "tld4" => self.texture(),
            "txq" | "suq" => self.image_query(),
            "suld" | "sust" | "sured" => self.surface(),
            "istypep" | "multimem" | "tensormap" | "fabric" => Err(self.refuse("instruction")),
            opcode => match video::opcode(opcode) {
                Some((name, lanes)) => self.video(name, lanes),
                None => Err(self.source.position.invalid(format!("`{opcode:.80}` is not a PTX instruction"))),
            },
        }
    }

    fn refuse(&self, kind: &str) -> Error {
        self.source.position.unsupported(format_args!("the {kind} `{:.200}`", self.source.mnemonic()))
    }

    fn invalid(&self, complaint: impl std::fmt::Display) -> Error {
        self.source.position.invalid(format!("`{:.200}` {complaint}", self.source.mnemonic()))
    }

    fn no_modifier_left(&self) -> Result<()> {
        match self.modifiers.first() {
            Some(left) => Err(self.refuse(&format!("modifier `.{left:.80}` in"))),
            None => Ok(()),
        }
    }

    /// Takes the first modifier that `meaning` knows.
    fn take<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (index, value) = self.modifiers.iter().enumerate().find_map(|(at, name)| Some((at, meaning(name)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    fn flag(&mut self, name: &str) -> bool {
        self.choice(&[(name, ())]).is_some()
    }

    /// Takes `.uni` or `.aligned`.
    fn promise(&mut self, name: &str) {
        self.body.converged |= self.flag(name);
    }

    fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take(|name| choices.iter().find(|(known, _)| *known == name).map(|(_, value)| *value))
    }

    fn required<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        self.choice(choices).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!(".{name}")).collect();
            self.invalid(format_args!("needs one of {}", names.join(" ")))
        })
    }

    /// Drops the modifiers that make no difference in the IR.
    fn ignore(&mut self, ignored: impl Fn(&str) -> bool) {
        self.modifiers.retain(|name| !ignored(name));
    }

    /// Takes the next type, which must be in one of the groups.
    fn ty(&mut self, groups: &[&[Type]]) -> Result<Type> {
        match self.take(Type::from_name) {
            Some(ty) if groups.iter().any(|group| group.contains(&ty)) => Ok(ty),
            // It may be a type from a later version of PTX.
            None if self.modifiers.iter().any(|name| name.contains(|c: char| c.is_ascii_digit())) => {
                Err(self.refuse("instruction"))
            }
            _ => {
                let names: Vec<_> = groups.concat().iter().map(Type::to_string).collect();
                Err(self.invalid(format_args!("needs one of the types {}", names.join(" "))))
            }
        }
    }

    /// The operands, of which there must be from `least` to `most`. Call it once the modifiers are taken, so that a
    /// form with an unknown modifier is refused for that, and not for the operands that go with it.
    fn operands(&self, least: usize, most: usize) -> Result<&'m [syntax::Operand<'m>]> {
        self.no_modifier_left()?;
        let found = self.source.operands.len();
        if (least..=most).contains(&found) {
            return Ok(&self.source.operands);
        }
        let wanted = if least == most { least.to_string() } else { format!("{least} to {most}") };
        Err(self.invalid(format_args!("takes {wanted} operands, but has {found}")))
    }

    fn values(&mut self, operands: &'m [syntax::Operand<'m>], types: &[Type]) -> Result<Vec<Operand>> {
        operands.iter().zip(types).map(|(operand, ty)| self.value(operand, *ty)).collect()
    }

    /// Decodes `d, a, b, ...` at these types.
    fn parts(&mut self, result: Type, arguments: &[Type]) -> Result<(Option<Register>, Vec<Operand>)> {
        let operands = self.operands(arguments.len() + 1, arguments.len() + 1)?;
        Ok((self.result(&operands[0], result)?, self.values(&operands[1..], arguments)?))
    }

    /// Emits an instruction with one result.
    fn plain(&mut self, op: Op, result: Type, arguments: &[Type]) -> Result<()> {
        let (result, arguments) = self.parts(result, arguments)?;
        self.emit(op, vec![result], arguments)
    }

    /// Emits an instruction with no result.
    fn effect(&mut self, op: Op, arguments: &[Type]) -> Result<()> {
        let operands = self.operands(arguments.len(), arguments.len())?;
        let arguments = self.values(operands, arguments)?;
        self.emit(op, Vec::new(), arguments)
    }

    fn emit(&mut self, op: Op, results: Vec<Option<Register>>, arguments: Vec<Operand>) -> Result<()> {
        self.body.emit(op, results, arguments);
        Ok(())
    }
}
