//! Loads, stores, atomics, fences and barriers, under Vulkan's memory model.
//!
//! Global memory is reached by address. Shared memory is one array for each type of access, all lying over each other,
//! or on a device that cannot do that one array of words. Local memory is an array of words.

use cranelift_entity::EntitySet;
use cuvee_ptx::ir::{self as ptx, Access, AtomicOp, Ordering};
use cuvee_ptx::{Space, Type};
use cuvee_ssa::analysis::{reachable_blocks, reachable_insts};
use cuvee_ssa::{self as ssa, Function, InstData, Value, Width};
use rspirv::dr::Operand;
use rspirv::spirv::{Capability, Decoration, MemoryAccess, MemorySemantics, Op, Scope, StorageClass, Word};
use rustc_hash::FxHashMap;

use super::{Scalar, Ty, Writer, ids};
use crate::Capabilities;
use crate::intrinsic::Intrinsic;

/// NVIDIA's driver puts an array of this many words into memory. At half that, a ray tracer's stack ran twice as slowly.
const WORDS_IN_MEMORY: u32 = 64;

pub struct State {
    /// The kinds of memory that a barrier has to order.
    at_barriers: MemorySemantics,
    /// Whether threads may pass data through ordinary global accesses. If not, those can stay in any cache.
    shares_global: bool,
    shared: FxHashMap<Ty, Word>,
    local: Option<Word>,
    read_only_blocks: FxHashMap<Ty, Word>,
}

impl State {
    /// Whether a barrier may follow a store to an image.
    pub fn orders_images(&self) -> bool {
        self.at_barriers.contains(MemorySemantics::IMAGE_MEMORY)
    }

    pub fn new(function: &Function) -> Self {
        let is_barrier = |inst: &InstData| {
            matches!(inst.op, ssa::Op::Intrinsic(number)
                if matches!(Intrinsic::of(number), Intrinsic::SubgroupBarrier | Intrinsic::WorkgroupBarrier))
        };
        let writes_global = |inst: &InstData| match inst.op {
            ssa::Op::Store(access, _) | ssa::Op::Atomic(_, access, _) => access.space == Space::Global,
            _ => false,
        };
        let writes_image = |inst: &InstData| matches!(inst.op, ssa::Op::BoundImage(bound) if bound.access.writes());
        let orders = |inst: &InstData| match inst.op {
            ssa::Op::Load(access, _) | ssa::Op::Store(access, _) | ssa::Op::Atomic(_, access, _) => {
                acquires(access.ordering) || releases(access.ordering)
            }
            op => matches!(op, ssa::Op::Fence(..)),
        };
        let has_fences = reachable_insts(function).any(orders);
        let mut at_barriers = MemorySemantics::WORKGROUP_MEMORY;
        at_barriers.set(MemorySemantics::UNIFORM_MEMORY, has_fences || can_follow(function, writes_global, is_barrier));
        at_barriers.set(MemorySemantics::IMAGE_MEMORY, can_follow(function, writes_image, is_barrier));
        Self {
            at_barriers,
            shares_global: at_barriers.contains(MemorySemantics::UNIFORM_MEMORY),
            shared: FxHashMap::default(),
            local: None,
            read_only_blocks: FxHashMap::default(),
        }
    }
}

/// Whether some path has an instruction of the first kind and then one of the second.
fn can_follow(function: &Function, first: impl Fn(&InstData) -> bool, second: impl Fn(&InstData) -> bool) -> bool {
    let (mut pending, mut seen) = (Vec::new(), EntitySet::new());
    for block in reachable_blocks(function) {
        let mut rest = function.insts_of(block).skip_while(|inst| !first(inst));
        if rest.next().is_some() {
            if rest.any(&second) {
                return true;
            }
            pending.extend(function.successors(block));
        }
    }
    while let Some(block) = pending.pop() {
        if seen.insert(block) {
            pending.extend(function.successors(block));
        }
    }
    seen.iter().any(|block| function.insts_of(block).any(&second))
}

fn acquires(ordering: Ordering) -> bool {
    matches!(ordering, Ordering::Acquire | Ordering::AcquireRelease | Ordering::Sequential)
}

fn releases(ordering: Ordering) -> bool {
    matches!(ordering, Ordering::Release | Ordering::AcquireRelease | Ordering::Sequential)
}

fn scalar_of(ty: Type) -> Scalar {
    match ty.bytes() {
        1 => Scalar::U8,
        2 => Scalar::U16,
        4 => Scalar::U32,
        _ => Scalar::U64,
    }
}

/// Where an access goes, and what it moves.
#[derive(Clone, Copy)]
struct Place {
    pointer: Word,
    ty: Ty,
    bytes: u32,
}

impl Writer<'_> {
    pub fn load(&mut self, access: Access, ty: Type, inst: &InstData) {
        let scalar = scalar_of(ty);
        for (results, extra) in inst.results.chunks(16 / scalar.bytes() as usize).zip((0..).step_by(16)) {
            let place = self.place(access, inst.arguments[0], extra, scalar, results.len() as u32);
            let whole = if self.is_atomic(access, place) {
                let operands = self.atomic_operands(access, place, &[]);
                self.expression(Op::AtomicLoad, place.ty, operands)
            } else {
                let operands = [Operand::IdRef(place.pointer)].into_iter();
                let operands = operands.chain(self.access_operands(access, place, MemoryAccess::MAKE_POINTER_VISIBLE));
                self.expression(Op::Load, place.ty, operands.collect())
            };
            for (index, &result) in (0..).zip(results) {
                let mut id = if results.len() == 1 { whole } else { self.extract(scalar, whole, index) };
                if scalar.bytes() < 4 {
                    id = self.op(Op::UConvert, Scalar::U32, &[id]);
                }
                self.define(result, id, Scalar::bits(Width::of(ty)));
            }
        }
        self.fence_if(acquires(access.ordering), Ordering::Acquire, access.scope);
    }

    pub fn store(&mut self, access: Access, ty: Type, inst: &InstData) {
        self.fence_if(releases(access.ordering), Ordering::Release, access.scope);
        let scalar = scalar_of(ty);
        for (values, extra) in inst.arguments[1..].chunks(16 / scalar.bytes() as usize).zip((0..).step_by(16)) {
            let place = self.place(access, inst.arguments[0], extra, scalar, values.len() as u32);
            let parts: Vec<_> = values.iter().map(|&value| self.bits(value)).collect();
            let whole = match parts[..] {
                // Workaround "NVIDIA's byte swap": driver 580 stores 0 for 16 bits that it sees to be two bytes swapped.
                // It does not look through a field.
                [part] if scalar == Scalar::U16 && self.target.has(Capabilities::NVIDIA_COMPILER) => {
                    let operands = [part, self.word(0), self.word(16)];
                    let field = self.op(Op::BitFieldSExtract, Scalar::U32, &operands);
                    self.op(Op::SConvert, scalar, &[field])
                }
                [part] if scalar.bytes() < 4 => self.op(Op::UConvert, scalar, &[part]),
                [part] => part,
                _ => self.op(Op::CompositeConstruct, place.ty, &parts),
            };
            if self.is_atomic(access, place) {
                let operands = self.atomic_operands(access, place, &[whole]);
                self.statement(Op::AtomicStore, operands);
            } else {
                let mut operands = ids(&[place.pointer, whole]);
                operands.extend(self.access_operands(access, place, MemoryAccess::MAKE_POINTER_AVAILABLE));
                self.statement(Op::Store, operands);
            }
        }
    }

    /// One that the device has, on one value.
    pub fn atomic(&mut self, op: AtomicOp, access: Access, ty: Type, inst: &InstData) {
        self.fence_if(releases(access.ordering), Ordering::Release, access.scope);
        let scalar = if ty.is_float() { Scalar::float(Width::of(ty)) } else { scalar_of(ty) };
        let place = self.place(access, inst.arguments[0], 0, scalar, 1);
        // SPIR-V takes the new value before the one to compare with.
        let values: Vec<_> = inst.arguments[1..].iter().rev().map(|&value| self.read(value, scalar)).collect();
        let mut operands = self.atomic_operands(access, place, &values);
        let opcode = match op {
            AtomicOp::Add if ty.is_float() => {
                self.require_extension("SPV_EXT_shader_atomic_float_add");
                self.require(if ty == Type::F32 {
                    Capability::AtomicFloat32AddEXT
                } else {
                    Capability::AtomicFloat64AddEXT
                });
                Op::AtomicFAddEXT
            }
            AtomicOp::Add => Op::AtomicIAdd,
            AtomicOp::Min if ty.is_signed() => Op::AtomicSMin,
            AtomicOp::Min => Op::AtomicUMin,
            AtomicOp::Max if ty.is_signed() => Op::AtomicSMax,
            AtomicOp::Max => Op::AtomicUMax,
            AtomicOp::And => Op::AtomicAnd,
            AtomicOp::Or => Op::AtomicOr,
            AtomicOp::Xor => Op::AtomicXor,
            AtomicOp::Exchange => Op::AtomicExchange,
            AtomicOp::CompareExchange => {
                operands.insert(2, operands[2].clone());
                Op::AtomicCompareExchange
            }
            AtomicOp::Inc | AtomicOp::Dec => unreachable!("a wrapping count is lowered to a loop"),
        };
        let old = self.expression(opcode, scalar, operands);
        self.define(inst.results[0], old, scalar);
        self.fence_if(acquires(access.ordering), Ordering::Acquire, access.scope);
    }

    fn fence_if(&mut self, is_needed: bool, ordering: Ordering, scope: ptx::Scope) {
        if is_needed {
            self.fence(ordering, scope);
        }
    }

    pub fn fence(&mut self, ordering: Ordering, scope: ptx::Scope) {
        let kinds = MemorySemantics::UNIFORM_MEMORY | MemorySemantics::WORKGROUP_MEMORY | MemorySemantics::IMAGE_MEMORY;
        let scope = if scope == ptx::Scope::Block { Scope::Workgroup } else { Scope::Device };
        let operands = vec![Operand::IdScope(self.word(scope as u32)), self.semantics(ordering, kinds)];
        self.statement(Op::MemoryBarrier, operands);
    }

    pub fn barrier(&mut self, scope: Scope) {
        let holds = scope == Scope::Workgroup || self.target.has(Capabilities::SUBGROUP_BARRIERS);
        let scope = Operand::IdScope(self.word(scope as u32));
        let semantics = self.semantics(Ordering::AcquireRelease, self.memory.at_barriers);
        match holds {
            true => self.statement(Op::ControlBarrier, vec![scope.clone(), scope, semantics]),
            false => self.statement(Op::MemoryBarrier, vec![scope, semantics]),
        }
    }

    fn semantics(&mut self, ordering: Ordering, kinds: MemorySemantics) -> Operand {
        let order = match ordering {
            Ordering::Acquire => MemorySemantics::ACQUIRE | MemorySemantics::MAKE_VISIBLE,
            Ordering::Release => MemorySemantics::RELEASE | MemorySemantics::MAKE_AVAILABLE,
            _ => MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE,
        };
        Operand::IdMemorySemantics(self.word((order | kinds).bits()))
    }

    /// A strong access of another size is coherent and volatile, which is the nearest that Vulkan has.
    fn is_atomic(&self, access: Access, place: Place) -> bool {
        let is_shared = access.space == Space::Shared;
        let wide = if is_shared { Capabilities::SHARED_INT64_ATOMICS } else { Capabilities::BUFFER_INT64_ATOMICS };
        let fits = place.ty == Scalar::U32.into() || (place.ty == Scalar::U64.into() && self.target.has(wide));
        fits && access.is_strong() && access.space != Space::Local
    }

    fn scope_of(&mut self, access: Access) -> Operand {
        let in_block = access.space == Space::Shared
            || (access.scope == ptx::Scope::Block && access.ordering != Ordering::Volatile);
        Operand::IdScope(self.word(if in_block { Scope::Workgroup } else { Scope::Device } as u32))
    }

    fn atomic_operands(&mut self, access: Access, place: Place, values: &[Word]) -> Vec<Operand> {
        if place.ty == Scalar::U64.into() {
            self.require(Capability::Int64Atomics);
        }
        let semantics = if access.ordering == Ordering::Volatile { MemorySemantics::VOLATILE.bits() } else { 0 };
        let head =
            [Operand::IdRef(place.pointer), self.scope_of(access), Operand::IdMemorySemantics(self.word(semantics))];
        head.into_iter().chain(ids(values)).collect()
    }

    /// `coherent` is what makes this direction of access reach other invocations by itself.
    fn access_operands(&mut self, access: Access, place: Place, coherent: MemoryAccess) -> Vec<Operand> {
        let mut flags = match access.space {
            Space::Local => return Vec::new(),
            Space::Shared => MemoryAccess::NON_PRIVATE_POINTER,
            _ if self.memory.shares_global && !access.read_only => {
                MemoryAccess::ALIGNED | MemoryAccess::NON_PRIVATE_POINTER
            }
            _ => MemoryAccess::ALIGNED,
        };
        flags.set(MemoryAccess::VOLATILE | coherent, access.is_strong());
        if access.is_strong() {
            flags |= MemoryAccess::NON_PRIVATE_POINTER;
        }
        let alignment = flags.contains(MemoryAccess::ALIGNED).then_some(Operand::LiteralBit32(place.bytes));
        let scope = access.is_strong().then(|| self.scope_of(access));
        [flags.into()].into_iter().chain(alignment).chain(scope).collect()
    }

    /// The place `extra` bytes past where the access starts.
    fn place(&mut self, access: Access, address: Value, extra: i64, scalar: Scalar, count: u32) -> Place {
        let (ty, bytes, offset) = (Ty::of(scalar, count), scalar.bytes() * count, access.offset + extra);
        let pointer = match access.space {
            Space::Global => self.global_pointer(address, offset, ty, access.read_only),
            Space::Shared => {
                let (mut path, pointer) = (self.shared_array(ty, bytes), self.pointer(StorageClass::Workgroup, ty));
                path.push(self.index(address, offset, bytes));
                self.op(Op::AccessChain, pointer, &path)
            }
            Space::Local => {
                let variable = self.memory.local.unwrap_or_else(|| {
                    let words = self.array(Scalar::U32, self.local_words(), None);
                    self.local_variable(words)
                });
                self.memory.local = Some(variable);
                let (pointer, index) = (self.pointer(StorageClass::Function, ty), self.index(address, offset, bytes));
                self.op(Op::AccessChain, pointer, &[variable, index])
            }
            space => unreachable!("{space:?} is lowered to another space"),
        };
        Place { pointer, ty, bytes }
    }

    /// An array that is indexed at run time is made long enough to go into memory, unless it is tiny.
    fn local_words(&self) -> u32 {
        let is_indexed = |inst: &InstData| match inst.op {
            ssa::Op::Load(access, _) | ssa::Op::Store(access, _) => {
                access.space == Space::Local && self.function.as_constant(inst.arguments[0]).is_none()
            }
            _ => false,
        };
        let words = self.function.frame_bytes.div_ceil(4);
        let is_hoarded = self.target.has(Capabilities::HOARDS_ARRAYS) && words > 8;
        if is_hoarded && reachable_insts(self.function).any(is_indexed) { words.max(WORDS_IN_MEMORY) } else { words }
    }

    fn global_pointer(&mut self, address: Value, offset: i64, ty: Ty, is_read_only: bool) -> Word {
        match ty {
            Ty::Scalar(Scalar::U8) => self.require(Capability::StorageBuffer8BitAccess),
            Ty::Scalar(Scalar::U16) => self.require(Capability::StorageBuffer16BitAccess),
            _ => {}
        }
        let (mut address, pointer) = (self.bits(address), self.pointer(StorageClass::PhysicalStorageBuffer, ty));
        if offset != 0 {
            let offset = self.constant(Scalar::U64, offset as u64);
            address = self.op(Op::IAdd, Scalar::U64, &[address, offset]);
        }
        if !is_read_only {
            return self.op(Op::ConvertUToPtr, pointer, &[address]);
        }
        // Only a member of a block can be marked as read-only.
        let block = self.memory.read_only_blocks.get(&ty).copied().unwrap_or_else(|| {
            let block = self.block_of(ty);
            self.b.member_decorate(block, 0, Decoration::NonWritable, []);
            self.memory.read_only_blocks.insert(ty, block);
            block
        });
        let block = self.op(Op::ConvertUToPtr, Ty::Pointer(StorageClass::PhysicalStorageBuffer, block), &[address]);
        let first = self.word(0);
        self.op(Op::AccessChain, pointer, &[block, first])
    }

    /// The offset stays apart from the shift where it can, so that the driver folds it into the instruction.
    fn index(&mut self, address: Value, offset: i64, bytes: u32) -> Word {
        let (mut index, shift) = (self.bits(address), bytes.ilog2());
        let late = if offset % i64::from(bytes) == 0 { offset >> shift } else { 0 };
        for (op, operand) in
            [(Op::IAdd, offset - (late << shift)), (Op::ShiftRightArithmetic, shift.into()), (Op::IAdd, late)]
        {
            if operand != 0 {
                let operand = self.word(operand as u32);
                index = self.op(op, Scalar::U32, &[index, operand]);
            }
        }
        index
    }

    /// The start of an access chain to shared memory as an array of `ty`.
    pub fn shared_array(&mut self, ty: Ty, bytes: u32) -> Vec<Word> {
        let is_explicit = self.target.has(Capabilities::EXPLICIT_SHARED_LAYOUT);
        let variable = self.memory.shared.get(&ty).copied().unwrap_or_else(|| {
            let mut whole = self.array(ty, self.sizes.shared_bytes.div_ceil(bytes), is_explicit.then_some(bytes));
            if is_explicit {
                self.require_extension("SPV_KHR_workgroup_memory_explicit_layout");
                self.require(Capability::WorkgroupMemoryExplicitLayoutKHR);
                match bytes {
                    1 => self.require(Capability::WorkgroupMemoryExplicitLayout8BitAccessKHR),
                    2 => self.require(Capability::WorkgroupMemoryExplicitLayout16BitAccessKHR),
                    _ => {}
                }
                whole = Ty::Id(self.block_of(whole));
            }
            let variable = self.global_variable(StorageClass::Workgroup, whole);
            self.memory.shared.insert(ty, variable);
            variable
        });
        [variable].into_iter().chain(is_explicit.then(|| self.word(0))).collect()
    }

    pub fn finish_memory(&mut self) {
        if self.memory.shared.len() > 1 {
            self.memory.shared.values().for_each(|&variable| self.b.decorate(variable, Decoration::Aliased, []));
        }
    }
}
