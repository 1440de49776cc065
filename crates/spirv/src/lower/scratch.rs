//! Moves a block's shared memory into a buffer, for a device that has too little or lacks an operation on it. Its
//! threads' local memory goes with it, if that is more than the device's compiler takes.
//!
//! The buffer starts with a lock for each of its slots. A block takes a free slot, and its last thread gives it back.
//! Only running blocks hold slots, so a block that finds none free does not wait long.

use cuvee_ptx::Space;
use cuvee_ptx::Type::B32;
use cuvee_ptx::ir::{Access, AtomicOp, BarrierOp, Comparison, Ordering, Scope, Special};
use cuvee_ssa::analysis::reachable_blocks;
use cuvee_ssa::{Builder, End, Function, Op, Trap, Value, Values, Width, rewrite};

use super::addresses::redirected;
use crate::report::fault::report_trap;
use crate::{Field, MAX_SHARED_BYTES, SCRATCH_BYTES};

const SLOTS: u64 = 256;
/// With room for the area that the driver reserves, and for rounding.
pub const SLOT_BYTES: u32 = MAX_SHARED_BYTES + 1024;
const LOCKS_BYTES: u64 = 4 * SLOTS;
const _: () = assert!(LOCKS_BYTES + SLOTS * SLOT_BYTES as u64 <= SCRATCH_BYTES);

/// The real shared memory that is still needed: for the slot's number, and a count of the threads that have not ended.
pub const BYTES_LEFT: u32 = 8;
/// Waiting for a slot is no loop of the kernel's own, so a lower loop limit than this does not cut it short.
const PATIENT_ATTEMPTS: u32 = 1 << 22;
const SLOT_NUMBER: u64 = 0;
const THREADS_LEFT: u64 = 4;

/// What a shader's own buffer may take, unless one slot is larger.
const OWN_BYTES: u64 = 64 << 20;

/// How a buffer is divided.
#[derive(Clone, Copy)]
pub struct Slots {
    /// A power of two.
    count: u64,
    shared_bytes: u64,
    /// The local memory of each thread, after the shared memory. It is 0 if that stays where it is.
    frame_bytes: u64,
    threads: u32,
}

impl Slots {
    /// Those of the device's one buffer.
    pub fn for_shared(threads: u32) -> Self {
        Self { count: SLOTS, shared_bytes: SLOT_BYTES.into(), frame_bytes: 0, threads }
    }

    /// Those of a buffer that the shader has to itself.
    pub fn with_frames(threads: u32, shared_bytes: u32, frame_bytes: u32) -> Self {
        let [shared_bytes, frame_bytes] = [shared_bytes, frame_bytes].map(|it| u64::from(it).next_multiple_of(256));
        let one = Self { count: 1, shared_bytes, frame_bytes, threads };
        Self { count: 1 << (OWN_BYTES / one.each()).clamp(1, SLOTS).ilog2(), ..one }
    }

    pub fn buffer_bytes(self) -> u64 {
        LOCKS_BYTES + self.count * self.each()
    }

    fn each(self) -> u64 {
        self.shared_bytes + u64::from(self.threads) * self.frame_bytes
    }
}

fn atomic(b: &Builder<'_>, op: AtomicOp, (space, ordering): (Space, Ordering), address: Value, operand: u64) -> Value {
    let scope = if space == Space::Shared { Scope::Block } else { Scope::Device };
    let access = Access { ordering, scope, ..Access::plain(space) };
    b.emit(Op::Atomic(op, access, B32), &[address, b.word(operand)], &[Width::B32])[0]
}

fn lock_of(b: &Builder<'_>, slot: Value) -> Value {
    b.add(Field::Scratch.read(b), b.resize(b.shl(slot, 2), Width::B64, false))
}

pub fn move_to_scratch(function: &mut Function, slots: Slots, [width, height, _]: [u32; 3], loop_limit: Option<u32>) {
    let body = function.add_block();
    function.blocks[body] = std::mem::take(&mut function.blocks[Function::ENTRY]);
    function.blocks[Function::ENTRY].end = End::Jump(body.into());
    // The start is built only afterwards, so that its own accesses stay where they are.
    let [slot, base, frame] = [Width::B32, Width::B64, Width::B64].map(|width| function.add_parameter(body, width));
    rewrite(function, |b, inst| {
        let mut op = inst.op;
        let base = match op.access_mut()?.space {
            Space::Shared => base,
            Space::Local if slots.frame_bytes > 0 => frame,
            _ => return None,
        };
        let address = b.add(base, b.resize(inst.arguments[0], Width::B64, true));
        Some(redirected(b, inst, address, |access| Access { space: Space::Global, scope: Scope::Block, ..access }))
    });
    for block in reachable_blocks(function) {
        if function.blocks[block].end.edges().is_empty() {
            let b = Builder::new(function, block);
            let left =
                atomic(&b, AtomicOp::Add, (Space::Shared, Ordering::AcquireRelease), b.word(THREADS_LEFT), u64::MAX);
            let release =
                || _ = atomic(&b, AtomicOp::Exchange, (Space::Global, Ordering::Release), lock_of(&b, slot), 0);
            b.when(b.compare(left, Comparison::Eq, 1), release);
        }
    }
    if slots.frame_bytes > 0 {
        function.frame_bytes = 0;
    }
    let b = Builder::new(function, Function::ENTRY);
    let slot = take_slot(&b, slots, loop_limit);
    let offset = b.mul(b.resize(slot, Width::B64, false), slots.each());
    let base = b.add(b.add(Field::Scratch.read(&b), LOCKS_BYTES), offset);
    let [x, y, z] = [0, 1, 2].map(|axis| b.special(Special::ThreadId(axis)));
    let thread = b.add(b.mul(b.add(b.mul(z, u64::from(height)), y), u64::from(width)), x);
    let frame = b.add(b.add(base, slots.shared_bytes), b.mul(b.resize(thread, Width::B64, false), slots.frame_bytes));
    b.end(End::Jump(cuvee_ssa::Edge { to: body, arguments: Values::from_slice(&[slot, base, frame]) }));
}

fn take_slot(b: &Builder<'_>, Slots { count, threads, .. }: Slots, loop_limit: Option<u32>) -> Value {
    let shared = Access::plain(Space::Shared);
    let [x, y, z] = [0, 1, 2].map(|axis| b.special(Special::ThreadId(axis)));
    b.when(b.compare(b.or(b.or(x, y), z), Comparison::Eq, 0), || {
        let attempt = |last: &[Value]| {
            let slot = b.and(b.add(last[0], 1), count - 1);
            let was_taken = atomic(b, AtomicOp::Exchange, (Space::Global, Ordering::Acquire), lock_of(b, slot), 1);
            let (attempts, mut goes_on) = (b.add(last[1], 1), b.compare(was_taken, Comparison::Ne, 0));
            // A stray write can leave every lock taken. The block then has a fault, and ends in a slot that it shares.
            if let Some(limit) = loop_limit.map(|limit| u64::from(limit.max(PATIENT_ATTEMPTS))) {
                let gives_up = b.compare(attempts, Comparison::Ge, limit);
                b.when(gives_up, || report_trap(b, Trap::LoopLimit, b.word(limit)));
                goes_on = b.and(goes_on, b.not(gives_up));
            }
            (goes_on, Values::from_slice(&[slot, attempts]))
        };
        let slot = b.repeat(&[b.special(Special::BlockId(0)), b.word(0)], attempt)[0];
        b.emit(Op::Store(shared, B32), &[b.word(SLOT_NUMBER), slot], &[]);
        b.emit(Op::Store(shared, B32), &[b.word(THREADS_LEFT), b.word(threads.into())], &[]);
    });
    b.emit(Op::Barrier { op: BarrierOp::Sync, aligned: true }, &[b.word(0), b.word(0)], &[]);
    b.emit(Op::Load(shared, B32), &[b.word(SLOT_NUMBER)], &[Width::B32])[0]
}
