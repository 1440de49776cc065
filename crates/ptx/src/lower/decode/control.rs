//! Branches, calls and returns.

use super::Decoder;
use crate::Space;
use crate::Type::{self, B64, U32};
use crate::error::Result;
use crate::ir::{Builtin, Call, Label, Op, Operand, Transfer};
use crate::limits::MAX_FRAME_BYTES;
use crate::lower::Global;
use crate::lower::body::formal_room;
use crate::lower::scope::Symbol;
use crate::syntax::{Layout, Operand as Written, Signature, Variable};

/// The functions that the driver provides, with how many of their parameters matter.
fn builtin(name: &str) -> Option<(Builtin, usize)> {
    Some(match name {
        "vprintf" => (Builtin::Print, 2),
        "malloc" => (Builtin::Malloc, 1),
        "free" => (Builtin::Free, 1),
        "__assertfail" => (Builtin::AssertFail, 4),
        _ => return None,
    })
}

/// The unsigned type of a builtin's parameter or result.
fn word(transfer: &Transfer) -> Option<Type> {
    [U32, B64].into_iter().find(|ty| ty.bytes() == transfer.size)
}

impl<'m> Decoder<'_, '_, 'm> {
    fn label(&mut self, name: &str) -> Result<Label> {
        match self.symbol(name)? {
            Symbol::Label(label) => Ok(label),
            _ => Err(self.invalid(format_args!("needs a label in place of `{name}`"))),
        }
    }

    fn name(&self, operand: &'m Written<'m>) -> Result<&'m str> {
        match operand {
            Written::Name(name) => Ok(name),
            _ => Err(self.invalid("needs a name as its target")),
        }
    }

    pub fn branch(&mut self) -> Result<()> {
        self.promise("uni");
        if self.source.opcode == "bra" {
            let label = self.label(self.name(&self.operands(1, 1)?[0])?)?;
            return self.emit(Op::Branch(label), Vec::new(), Vec::new());
        }
        self.required(&[("idx", ())])?;
        let operands = self.operands(2, 2)?;
        let index = self.value(&operands[0], U32)?;
        let Symbol::Targets(names) = self.symbol(self.name(&operands[1])?)? else {
            return Err(self.invalid("needs a `.branchtargets` list"));
        };
        let mut labels = Vec::new();
        for &(name, count) in names {
            match count {
                None => labels.push(self.label(name)?),
                Some(count) => {
                    for number in 0..count {
                        labels.push(self.label(&format!("{name}{number}"))?);
                    }
                }
            }
        }
        self.emit(Op::BranchTable(labels), Vec::new(), vec![index])
    }

    pub fn ret(&mut self) -> Result<()> {
        self.promise("uni");
        self.operands(0, 0)?;
        self.body.emit_return();
        Ok(())
    }

    pub fn call(&mut self) -> Result<()> {
        self.promise("uni");
        let list = |operands: &'m [Written<'m>]| match operands {
            [Written::List(items), rest @ ..] => (&items[..], rest),
            _ => (&[][..], operands),
        };
        let (outputs, rest) = list(self.operands(1, 4)?);
        let (target, rest) = rest.split_first().ok_or_else(|| self.invalid("needs a function"))?;
        let (inputs, rest) = list(rest);
        let name = self.name(target)?;
        let (direct, signature) = match (self.symbol(name)?, rest) {
            (Symbol::Global(Global::Function(_, function)), _) if function.is_kernel => {
                return Err(self.invalid(format_args!("cannot call the kernel `{name}`")));
            }
            (Symbol::Global(Global::Function(id, function)), []) => (Some(id), &function.signature),
            (Symbol::Register(..), [prototype]) => (None, self.prototype(self.name(prototype)?)?),
            _ => return Err(self.invalid("needs a function, or a register and a prototype")),
        };
        // A call may pass nothing for the array that takes the rest of the arguments.
        let omits_rest = signature
            .parameters
            .split_last()
            .is_some_and(|(last, fixed)| last.is_unsized() && fixed.len() == inputs.len());
        if inputs.len() + usize::from(omits_rest) != signature.parameters.len()
            || outputs.len() != signature.results.len()
        {
            let (parameters, results) = (signature.parameters.len(), signature.results.len());
            return Err(self.invalid(format_args!("needs {parameters} arguments and {results} results for `{name}`")));
        }

        // Registers and constants pass through spare room in the frame, which the next call can use again.
        let frame = self.body.frame;
        let mut callee_frame = Layout::default();
        let (mut results, mut arguments, mut loads) = (Vec::new(), Vec::new(), Vec::new());
        for (operand, formal) in outputs.iter().zip(&signature.results) {
            let (transfer, spare) = self.transfer(operand, formal, &mut callee_frame)?;
            if spare {
                let registers = self.vector_results(operand, formal.ty, formal.lanes)?;
                let offsets = (transfer.caller_offset..).step_by(formal.ty.bytes() as usize);
                loads.extend(registers.into_iter().zip(offsets).filter_map(|(r, at)| Some((r?, at, formal.ty))));
            }
            results.push(transfer);
        }
        for (operand, formal) in inputs.iter().zip(&signature.parameters) {
            let (transfer, spare) = self.transfer(operand, formal, &mut callee_frame)?;
            if formal.is_unsized() {
                let rest = self.address_of_rest(operand)?;
                self.body.store_frame(rest, transfer.caller_offset, U32);
            } else if spare {
                let offsets = (transfer.caller_offset..).step_by(formal.ty.bytes() as usize);
                for (value, offset) in self.vector_values(operand, formal.ty, formal.lanes)?.into_iter().zip(offsets) {
                    self.body.store_frame(value, offset, formal.ty);
                }
            }
            arguments.push(transfer);
        }
        let call = Call { callee: direct.flatten(), arguments, results };
        match direct {
            Some(None) => self.call_builtin(name, &call)?,
            Some(Some(_)) => self.body.emit(Op::Call(Box::new(call)), Vec::new(), Vec::new()),
            None => {
                let pointer = self.value(target, B64)?;
                self.body.emit(Op::Call(Box::new(call)), Vec::new(), vec![pointer]);
            }
        }
        for (register, offset, ty) in loads {
            self.body.load_frame(register, offset, ty);
        }
        self.body.frame = frame;
        Ok(())
    }

    /// The signature of an indirect call: a prototype's, or that of the first function in a list or a table.
    fn prototype(&mut self, name: &'m str) -> Result<&'m Signature<'m>> {
        let mut first = None;
        match self.symbol(name)? {
            Symbol::Prototype(signature) => return Ok(signature),
            Symbol::Targets(names) => first = names.first().map(|(name, _)| *name),
            Symbol::Global(Global::Variable(_, table)) => {
                first = table.initializer.iter().flat_map(|it| &it.addresses).next().map(|element| element.name);
            }
            _ => {}
        }
        match first.and_then(|name| self.body.find(name)) {
            Some(Symbol::Global(Global::Function(_, function))) => Ok(&function.signature),
            _ => Err(self.invalid(format_args!("needs a prototype or a list of functions in place of `{name}`"))),
        }
    }

    /// The address of the array that a call passes for an unsized one.
    fn address_of_rest(&mut self, operand: &'m Written<'m>) -> Result<Operand> {
        match self.symbol(self.name(operand)?)? {
            Symbol::Frame(..) | Symbol::Unsized(..) => self.value(operand, B64),
            _ => Err(self.invalid("needs a `.param` array for the rest of the arguments")),
        }
    }

    /// Pairs an argument or result with its place in the callee's frame. Also says whether it uses spare room.
    fn transfer(
        &mut self,
        operand: &'m Written<'m>,
        formal: &Variable<'_>,
        callee_frame: &mut Layout,
    ) -> Result<(Transfer, bool)> {
        let symbol = if let Written::Name(name) = operand { self.body.find(name) } else { None };
        let (room, align) = formal_room(formal);
        let (caller_offset, size, spare) = match symbol {
            _ if formal.is_unsized() => (self.body.place(room, align, self.source.position)?, room, true),
            Some(Symbol::Frame(offset, actual)) if actual.space == Space::Param => {
                if actual.size.next_multiple_of(4) != room {
                    let (name, has, needs) = (actual.name, actual.size, formal.size);
                    return Err(self.refuse(&format!("passing of `{name}`, of {has} bytes, for {needs} bytes in")));
                }
                (offset, formal.size, false)
            }
            _ if !formal.dimensions.is_empty() => return Err(self.refuse("passing of a register for an array in")),
            _ => (self.body.place(room, align, self.source.position)?, formal.size, true),
        };
        let callee_offset = callee_frame.place(room, align) as u32;
        if callee_frame.size > MAX_FRAME_BYTES {
            return Err(self.invalid(format_args!("passes more than {MAX_FRAME_BYTES} bytes")));
        }
        Ok((Transfer { caller_offset, callee_offset, size: size as u32 }, spare))
    }

    fn call_builtin(&mut self, name: &str, call: &Call) -> Result<()> {
        let Some((builtin, count)) = builtin(name) else {
            return Err(self.source.position.unsupported(format_args!("the external function `{name}`")));
        };
        let mismatch = self.invalid(format_args!("calls `{name}`, which is declared with the wrong parameters"));
        let mut arguments = Vec::new();
        for transfer in call.arguments.get(..count).ok_or_else(|| mismatch.clone())? {
            let register = self.body.registers(B64, 1);
            self.body.load_frame(register, transfer.caller_offset, word(transfer).ok_or_else(|| mismatch.clone())?);
            arguments.push(Operand::Register(register));
        }
        let result = self.body.registers(B64, 1);
        self.body.emit(Op::Builtin(builtin), vec![Some(result)], arguments);
        if let Some(transfer) = call.results.first() {
            self.body.store_frame(Operand::Register(result), transfer.caller_offset, word(transfer).ok_or(mismatch)?);
        }
        Ok(())
    }
}
