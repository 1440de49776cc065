//! Places a launch's arguments where the kernel expects them.

use cuvee_binary::Param;

use super::BadLaunch;

pub struct Signature {
    params: Vec<Param>,
    size: usize,
}

impl Signature {
    pub fn new(params: Vec<Param>) -> Self {
        let size = params.iter().map(|param| param.offset as usize + param.size as usize).max().unwrap_or(0);
        Self { params, size }
    }

    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// Takes arguments that are laid out already. `read` gives that many of the `passed` bytes, which is at least one.
    pub fn take_packed<'a>(
        &self,
        passed: u32,
        read: impl FnOnce(usize) -> Result<&'a [u8], BadLaunch>,
        out: &mut Vec<u8>,
    ) -> Result<(), BadLaunch> {
        // More is no fault, since a struct of arguments may end in padding.
        if (passed as usize) < self.size {
            return Err(BadLaunch::ArgumentBytes { passed, takes: self.size });
        }
        out.clear();
        if self.size > 0 {
            out.extend_from_slice(read(self.size)?);
        }
        Ok(())
    }

    /// Takes `passed` separate arguments. `read` gives the one with an index, which has that many bytes.
    pub fn take_separate<'a>(
        &self,
        passed: usize,
        read: impl Fn(usize, usize) -> Result<&'a [u8], BadLaunch>,
        out: &mut Vec<u8>,
    ) -> Result<(), BadLaunch> {
        if passed != self.params.len() {
            return Err(self.wrong_count(passed));
        }
        out.clear();
        out.resize(self.size, 0);
        for (index, param) in self.params.iter().enumerate() {
            out[param.offset as usize..][..param.size as usize].copy_from_slice(read(index, param.size as usize)?);
        }
        Ok(())
    }

    #[cold]
    fn wrong_count(&self, passed: usize) -> BadLaunch {
        let last = self.params.last().map(|last| match &last.type_name {
            Some(name) => format!(" (the last is `{name}`, at offset {})", last.offset),
            None => format!(" (the last has {} bytes, at offset {})", last.size, last.offset),
        });
        BadLaunch::ArgumentCount { passed, takes: self.params.len(), last: last.unwrap_or_default() }
    }
}
