//! Loads, stores, atomics, address spaces and the stack.

use super::{BITS, Decoder, FLOATS, HALVES, INTEGERS};
use crate::Space;
use crate::Type::{self, B8, B16, B32, B64, B128, Pred, S8, S32, S64, U8, U32, U64};
use crate::error::Result;
use crate::ir::{Access, AtomicOp, MemoryBarrierOp, Op, Operand, Ordering, Scope};
use crate::limits::MAX_ALIGNMENT;
use crate::syntax::Operand as Written;

const STORABLE: &[&[Type]] = &[BITS, INTEGERS, FLOATS, HALVES, &[B8, U8, S8, B128]];

const SCOPES: &[(&str, Scope)] = &[("cta", Scope::Block), ("gpu", Scope::Device), ("sys", Scope::System)];
const ORDERINGS: &[(&str, Ordering)] = &[
    ("weak", Ordering::Weak),
    ("volatile", Ordering::Volatile),
    ("relaxed", Ordering::Relaxed),
    ("acquire", Ordering::Acquire),
    ("release", Ordering::Release),
    ("acq_rel", Ordering::AcquireRelease),
];

fn is_cache_hint(name: &str) -> bool {
    matches!(name, "ca" | "cg" | "cs" | "lu" | "wb" | "wt") || name.starts_with("L1::") || name.starts_with("L2::")
}

impl<'m> Decoder<'_, '_, 'm> {
    fn space(&mut self) -> Space {
        let in_kernel = self.body.function.is_kernel;
        let space = self.take(|name| match name {
            "param::entry" => Some(Space::Param),
            "param::func" => Some(Space::Local),
            "param" if !in_kernel => Some(Space::Local),
            _ => Space::from_name(name).filter(|space| *space != Space::Reg),
        });
        space.unwrap_or(Space::Generic)
    }

    /// Takes the modifiers for the space, the ordering and the caches.
    fn access(&mut self) -> Access {
        // These are what the manual gives an instruction that names none.
        let (ordering, scope) = match self.source.opcode {
            "atom" | "red" => (Ordering::Relaxed, Scope::Device),
            "mbarrier" => (Ordering::AcquireRelease, Scope::Block),
            _ => (Ordering::Weak, Scope::System),
        };
        let (ordering, scope) = (self.choice(ORDERINGS).unwrap_or(ordering), self.choice(SCOPES).unwrap_or(scope));
        let ordering = if self.flag("cv") && ordering == Ordering::Weak { Ordering::Volatile } else { ordering };
        let read_only = self.flag("nc") || self.source.opcode == "ldu";
        self.ignore(|name| name == "mmio" || is_cache_hint(name));
        Access { space: self.space(), offset: 0, ordering, scope, read_only }
    }

    /// Decodes `[address]`, and completes `access` from it.
    pub fn location(&mut self, operand: &'m Written<'m>, access: &mut Access) -> Result<Operand> {
        let inner = match operand {
            Written::Address(items) if items.len() == 1 => &items[0],
            Written::Element(..) => operand,
            _ => return Err(self.invalid("needs an address in brackets")),
        };
        // Only a plain load or store by name lets a variable of the frame stay out of memory.
        if !matches!(self.source.opcode, "ld" | "st") {
            self.note_escape(inner);
        }
        let (base, offset, space) = self.address(inner)?;
        access.offset = offset;
        match (access.space, space) {
            (_, None) => {}
            (Space::Generic, Some(space)) => access.space = space,
            // A kernel's `.param` is an argument of the launch or of a call. The name tells which.
            (Space::Param, Some(Space::Local)) => access.space = Space::Local,
            (named, Some(space)) if named == space => {}
            _ => return Err(self.invalid("names a variable of another state space")),
        }
        Ok(base)
    }

    pub fn writable_location(&mut self, operand: &'m Written<'m>, access: &mut Access) -> Result<Operand> {
        let base = self.location(operand, access)?;
        if matches!(access.space, Space::Const | Space::Param) {
            return Err(self.invalid("writes to memory that is read-only"));
        }
        Ok(base)
    }

    fn vector_type(&mut self, groups: &[&[Type]]) -> Result<(Type, u32)> {
        let (lanes, ty) = (self.lanes(), self.ty(groups)?);
        if ty.bytes() * lanes > 32 {
            return Err(self.invalid("moves more than 32 bytes"));
        }
        Ok((ty, lanes))
    }

    // In the next three, one more operand is a cache policy.

    pub fn load(&mut self) -> Result<()> {
        let (mut access, (ty, lanes)) = (self.access(), self.vector_type(STORABLE)?);
        let operands = self.operands(2, 3)?;
        let results = self.vector_results(&operands[0], ty, lanes)?;
        let address = self.location(&operands[1], &mut access)?;
        self.emit(Op::Load(access, ty), results, vec![address])
    }

    pub fn store(&mut self) -> Result<()> {
        let (mut access, (ty, lanes)) = (self.access(), self.vector_type(STORABLE)?);
        let operands = self.operands(2, 3)?;
        let mut arguments = vec![self.writable_location(&operands[0], &mut access)?];
        arguments.extend(self.vector_values(&operands[1], ty, lanes)?);
        self.emit(Op::Store(access, ty), Vec::new(), arguments)
    }

    pub fn atomic(&mut self) -> Result<()> {
        let mut access = self.access();
        let op = self.required(&[
            ("add", AtomicOp::Add),
            ("min", AtomicOp::Min),
            ("max", AtomicOp::Max),
            ("inc", AtomicOp::Inc),
            ("dec", AtomicOp::Dec),
            ("and", AtomicOp::And),
            ("or", AtomicOp::Or),
            ("xor", AtomicOp::Xor),
            ("exch", AtomicOp::Exchange),
            ("cas", AtomicOp::CompareExchange),
        ])?;
        let (ty, lanes) = self.vector_type(match op {
            AtomicOp::Add => &[&[U32, S32, U64, S64], FLOATS, HALVES],
            AtomicOp::Min | AtomicOp::Max => &[&[U32, S32, U64, S64], HALVES],
            AtomicOp::Inc | AtomicOp::Dec => &[&[U32]],
            AtomicOp::And | AtomicOp::Or | AtomicOp::Xor => &[&[B32, B64]],
            AtomicOp::Exchange | AtomicOp::CompareExchange => &[&[B16, B32, B64, B128]],
        })?;
        if lanes > 1 && !ty.is_float() {
            return Err(self.invalid("takes a vector only of a floating-point type"));
        }
        self.flag("noftz");
        let first = usize::from(self.source.opcode == "atom");
        let count = first + if op == AtomicOp::CompareExchange { 3 } else { 2 };
        let operands = self.operands(count, count + 1)?;
        let results =
            if first == 1 { self.vector_results(&operands[0], ty, lanes)? } else { vec![None; lanes as usize] };
        let mut arguments = vec![self.writable_location(&operands[first], &mut access)?];
        for operand in &operands[first + 1..count] {
            arguments.extend(self.vector_values(operand, ty, lanes)?);
        }
        self.emit(Op::Atomic(op, access, ty), results, arguments)
    }

    pub fn copy_async(&mut self) -> Result<()> {
        if !self.flag("async") || self.modifiers.contains(&"bulk") {
            return Err(self.refuse("instruction"));
        }
        if self.flag("commit_group") {
            return self.effect(Op::CommitCopies, &[]);
        }
        if self.flag("wait_all") {
            return self.effect(Op::AwaitCopies(None), &[]);
        }
        if self.flag("wait_group") {
            let pending = self.constant(&self.operands(1, 1)?[0])?;
            return self.emit(Op::AwaitCopies(Some(pending as u32)), Vec::new(), Vec::new());
        }
        if self.flag("mbarrier") {
            return self.memory_barrier();
        }
        let (mut to, mut from) = (self.access(), self.access());
        let operands = self.operands(3, 5)?;
        let bytes = self.constant(&operands[2])?;
        if (to.space, from.space) != (Space::Shared, Space::Global) || ![4, 8, 16].contains(&bytes) {
            return Err(self.invalid("must copy 4, 8 or 16 bytes from `.global` to `.shared`"));
        }
        let mut arguments = vec![self.location(&operands[0], &mut to)?, self.location(&operands[1], &mut from)?];
        let policies = usize::from(self.source.modifiers.contains(&"L2::cache_hint"));
        arguments.push(match operands.get(3).filter(|_| operands.len() > 3 + policies) {
            None => Operand::Immediate(bytes),
            Some(size) => match self.value(size, U32) {
                Ok(size) => size,
                Err(_) => {
                    let (ignore, size) = (self.value(size, Pred)?, self.body.registers(U32, 1));
                    let choices = vec![Operand::Immediate(0), Operand::Immediate(bytes), ignore];
                    self.emit(Op::Select(U32), vec![Some(size)], choices)?;
                    Operand::Register(size)
                }
            },
        });
        self.emit(Op::CopyAsync { to, from, bytes: bytes as u32 }, Vec::new(), arguments)
    }

    pub fn memory_barrier(&mut self) -> Result<()> {
        let mut access = self.access();
        self.ignore(|name| matches!(name, "b64" | "noComplete"));
        if self.flag("pending_count") {
            return self.plain(Op::PendingCount, U32, &[B64]);
        }
        let (op, result, argument) = if self.source.opcode == "cp" {
            self.required(&[("arrive", ())])?;
            (if self.flag("noinc") { MemoryBarrierOp::Arrive } else { MemoryBarrierOp::TrackCopies }, None, U32)
        } else if self.flag("inval") {
            (MemoryBarrierOp::Invalidate, None, U32)
        } else if self.flag("init") {
            (MemoryBarrierOp::Init, None, U32)
        } else if self.flag("arrive") {
            (MemoryBarrierOp::Arrive, Some(B64), U32)
        } else if self.flag("arrive_drop") {
            (MemoryBarrierOp::ArriveDrop, Some(B64), U32)
        } else if !self.flag("test_wait") && !self.flag("try_wait") {
            return Err(self.refuse("instruction"));
        } else if self.flag("parity") {
            (MemoryBarrierOp::TestParity, Some(Pred), U32)
        } else {
            (MemoryBarrierOp::TestState, Some(Pred), B64)
        };
        let first = usize::from(result.is_some());
        let needs_value =
            matches!(op, MemoryBarrierOp::Init | MemoryBarrierOp::TestState | MemoryBarrierOp::TestParity);
        let operands = self.operands(first + 1 + usize::from(needs_value), first + 3)?;
        let result = match result {
            Some(ty) => self.result(&operands[0], ty)?,
            None => None,
        };
        let address = self.writable_location(&operands[first], &mut access)?;
        let value = match operands.get(first + 1) {
            Some(operand) => self.value(operand, argument)?,
            None => Operand::Immediate(1),
        };
        self.emit(Op::MemoryBarrier(op, access), vec![result], vec![address, value])
    }

    pub fn address_space(&mut self) -> Result<()> {
        let space = if self.flag("param") { Space::Param } else { self.space() };
        if space == Space::Generic {
            return Err(self.invalid("needs a state space"));
        }
        if self.source.opcode == "isspacep" {
            return self.plain(Op::IsSpace(space), Pred, &[U64]);
        }
        let op = if self.flag("to") { Op::FromGeneric(space) } else { Op::ToGeneric(space) };
        let ty = self.ty(&[&[U64]])?;
        let (result, arguments) = self.parts(ty, &[ty])?;
        let op = match (op, arguments[0]) {
            (Op::ToGeneric(_), Operand::Frame(_)) => Op::ToGeneric(Space::Local),
            (op, _) => op,
        };
        self.emit(op, vec![result], arguments)
    }

    pub fn stack(&mut self) -> Result<()> {
        self.flag("local");
        let ty = self.ty(&[&[U32, U64]])?;
        match self.source.opcode {
            "stacksave" => self.plain(Op::StackSave, ty, &[]),
            "stackrestore" => self.effect(Op::StackRestore, &[ty]),
            _ => {
                let operands = self.operands(2, 3)?;
                let align = operands.get(2).map_or(Ok(8), |align| self.constant(align))?.max(8);
                if !align.is_power_of_two() || align > MAX_ALIGNMENT {
                    return Err(self.invalid(format_args!("needs a power of two up to {MAX_ALIGNMENT} to align to")));
                }
                self.body.function.frame_align = self.body.function.frame_align.max(align as u32);
                let (result, size) = (self.result(&operands[0], ty)?, self.value(&operands[1], ty)?);
                self.emit(Op::Allocate(align as u32), vec![result], vec![size])
            }
        }
    }

    pub fn fence(&mut self) -> Result<()> {
        let is_proxy = self.flag("proxy");
        // The IR has one view of memory, so a fence between proxies is an ordinary one.
        if is_proxy {
            self.ignore(|name| matches!(name, "alias" | "async" | "global" | "shared::cta"));
        }
        let ordering = if self.source.opcode == "membar" || self.flag("sc") {
            Ordering::Sequential
        } else {
            self.choice(&ORDERINGS[3..]).unwrap_or(Ordering::AcquireRelease)
        };
        let scope = match self.choice(SCOPES).or_else(|| self.choice(&[("gl", Scope::Device)])) {
            Some(scope) => scope,
            None if is_proxy => Scope::System,
            None => return self.no_modifier_left().and(Err(self.invalid("needs a scope such as `.gpu`"))),
        };
        self.effect(Op::Fence(ordering, scope), &[])
    }

    /// Instructions that only tune a GPU. `griddepcontrol` is one, since a launch starts after the last has ended.
    pub fn hint(&mut self) -> Result<()> {
        const WORDS: &str = "global local const param L1 L2 tensormap fractional range cvt b64 mask launch_dependents \
            wait inc dec sync aligned u32";
        self.ignore(|name| is_cache_hint(name) || WORDS.split(' ').any(|word| word == name));
        if self.source.opcode == "createpolicy" {
            let result = self.result(&self.operands(1, 4)?[0], B64)?;
            self.emit(Op::Move(B64), vec![result], vec![Operand::Immediate(0)])?;
        }
        Ok(())
    }
}
