//! Initialisers, turned into bytes as they are read, so that a large table takes less memory than its text.

use super::lexer::Tokens;
use super::{Operand, Variable};
use crate::error::Result;
use crate::limits::{MAX_VARIABLE_BYTES, host_has};
use crate::{Position, Type};

/// A variable's first contents. Bytes that nothing here covers are zero.
#[derive(Clone, Debug, Default)]
pub struct Initializer<'a> {
    pub bytes: SparseBytes,
    pub addresses: Vec<AddressElement<'a>>,
}

/// An element that holds the low `size` bytes of `(name + addend) >> shift`.
#[derive(Clone, Copy, Debug)]
pub struct AddressElement<'a> {
    pub offset: u64,
    pub size: u8,
    pub shift: u8,
    pub name: &'a str,
    pub addend: i64,
    /// `generic(name)`, as opposed to the address in the variable's own space.
    pub generic: bool,
}

/// Runs of bytes at rising offsets.
#[derive(Clone, Debug, Default)]
pub struct SparseBytes {
    /// Each run's offset in the variable, and its end in `bytes`.
    runs: Vec<(u64, usize)>,
    bytes: Vec<u8>,
    /// The offset just after the last run.
    end: u64,
}

impl SparseBytes {
    /// Each run, with its offset.
    pub fn runs(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let starts = std::iter::once(0).chain(self.runs.iter().map(|run| run.1));
        self.runs.iter().zip(starts).map(|(&(offset, end), start)| (offset, &self.bytes[start..end]))
    }

    /// `None` if the host has no memory for the copy.
    pub(crate) fn try_clone(&self) -> Option<Self> {
        host_has(self.bytes.len() + size_of_val(&self.runs[..])).then(|| self.clone())
    }

    fn push(&mut self, offset: u64, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        match self.runs.last_mut() {
            Some((_, end)) if offset == self.end => *end = self.bytes.len(),
            _ => self.runs.push((offset, self.bytes.len())),
        }
        self.end = offset + bytes.len() as u64;
    }
}

impl Operand<'_> {
    /// The bits of a literal that is used at `ty`, or `None` if it is no literal of that type.
    pub(crate) fn literal(&self, ty: Type) -> Option<u64> {
        let float = |value: f64| match ty {
            Type::F32 | Type::B32 => Some(u64::from((value as f32).to_bits())),
            Type::F64 | Type::B64 => Some(value.to_bits()),
            _ => None,
        };
        match *self {
            Self::Integer { bits, .. } if ty == Type::Pred => Some((bits != 0).into()),
            Self::Integer { bits, .. } if matches!(ty, Type::F32 | Type::F64) => float(bits as i64 as f64),
            Self::Integer { bits, .. } => Some(bits & (u64::MAX >> 64u32.saturating_sub(ty.bits()))),
            Self::Single(bits) if ty.bits() == 32 => Some(bits.into()),
            Self::Single(bits) => float(f32::from_bits(bits).into()),
            Self::Double(value) => float(value),
            _ => None,
        }
    }
}

struct Reader<'r, 'a> {
    tokens: &'r mut Tokens<'a>,
    position: Position,
    name: &'a str,
    ty: Type,
    contents: Initializer<'a>,
}

impl<'a> Tokens<'a> {
    /// Reads what follows a variable's `=`. An array whose first extent is open gets it from here.
    pub fn initializer(&mut self, variable: &mut Variable<'a>) -> Result<Initializer<'a>> {
        if variable.ty.is_opaque() {
            // A sampler's fields are no bytes of memory.
            return self.operand().map(|_| Initializer::default());
        }
        let mut extents = variable.dimensions.clone();
        extents.extend(Some(u64::from(variable.lanes)).filter(|&lanes| lanes > 1));
        let is_open = extents.first() == Some(&0);
        if is_open {
            extents[0] = u64::MAX;
        }
        let &mut Variable { position, name, ty, .. } = variable;
        let mut reader = Reader { tokens: self, position, name, ty, contents: Initializer::default() };
        let count = reader.array(&extents, 0)?;
        if is_open {
            variable.dimensions[0] = count;
        }
        Ok(reader.contents)
    }
}

impl Reader<'_, '_> {
    fn mismatch<T>(&self, what: &str) -> Result<T> {
        Err(self.position.invalid(format!("the initialiser of `{}` has {what}", self.name)))
    }

    /// Reads the array with these extents at `offset`, and returns how many items the text gives it.
    fn array(&mut self, extents: &[u64], offset: u64) -> Result<u64> {
        let Some((&extent, inner)) = extents.split_first() else { return self.element(offset).map(|()| 1) };
        if !self.tokens.eat("{")? {
            return self.mismatch("too few braces");
        }
        let stride = inner.iter().fold(u64::from(self.ty.bytes()), |bytes, extent| bytes.saturating_mul(*extent));
        let mut count = 0;
        while !self.tokens.eat("}")? {
            if count != 0 && !self.tokens.eat(",")? {
                return self.tokens.expected("`,` or `}`");
            }
            let start = stride.saturating_mul(count).saturating_add(offset);
            if count == extent || start > MAX_VARIABLE_BYTES {
                return self.mismatch("too many elements");
            }
            self.array(inner, start)?;
            count += 1;
        }
        Ok(count)
    }

    fn element(&mut self, offset: u64) -> Result<()> {
        if self.tokens.is("{") {
            return self.mismatch("too many braces");
        }
        let size = self.ty.bytes().min(8) as u8;
        let (value, shift, ty) = match self.tokens.operand()? {
            Operand::Masked(mask, inner) if size == 1 && mask != 0 => (*inner, mask.trailing_zeros() as u8, Type::B64),
            value => (value, 0, self.ty),
        };
        let (name, addend, generic) = match value {
            Operand::Name(name) => (name, 0, false),
            Operand::Offset(name, bytes) => (name, bytes, false),
            Operand::Generic(name, bytes) => (name, bytes, true),
            _ => {
                let Some(bits) = value.literal(ty) else {
                    return self.mismatch(&format!("an element that is not `{ty}`"));
                };
                if offset != self.contents.bytes.end {
                    self.tokens.count_operand()?;
                }
                self.contents.bytes.bytes.try_reserve(size.into()).map_err(|_| self.position.out_of_memory())?;
                self.contents.bytes.push(offset, &(bits >> shift).to_le_bytes()[..size.into()]);
                return Ok(());
            }
        };
        self.contents.addresses.push(AddressElement { offset, size, shift, name, addend, generic });
        self.tokens.count_operand()
    }
}
