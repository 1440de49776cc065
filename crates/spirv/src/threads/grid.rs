//! Which thread of a block each invocation carries.

use cuvee_ptx::ir::{Comparison, Special};
use cuvee_ssa::{Binary, Builder, Function, Op, Value, Values, Width, rewrite};

use crate::Target;
use crate::intrinsic::Intrinsic;

pub const WARP: u32 = 32;

/// A workgroup has one dimension. Each of its invocations carries one thread, or several *parts*, each of which is a thread.
///
/// With warps, a subgroup carries consecutive threads: part 0 in all its lanes, then part 1, and so on. Threads past the
/// end of the block count as exited from the start.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub block: [u32; 3],
    pub invocations: u32,
    pub parts: u32,
    pub has_warps: bool,
    /// The subgroup's width, which counts only with warps.
    pub lanes: u32,
}

impl Layout {
    pub fn new(block: [u32; 3], has_warps: bool, target: &Target) -> Self {
        let (threads, lanes) = (block.iter().product::<u32>(), target.subgroup_width);
        let (unit, least) = if has_warps { (lanes, WARP.div_ceil(lanes)) } else { (1, 1) };
        let invocations = |parts: u32| threads.div_ceil(parts * unit) * unit;
        let parts = (0..).map(|shift| least << shift).find(|&parts| invocations(parts) <= target.invocations.max(unit));
        let parts = parts.expect("enough parts fit any workgroup");
        Self { block, invocations: invocations(parts), parts, has_warps, lanes }
    }

    pub fn threads(&self) -> u32 {
        self.block.iter().product()
    }

    pub fn is_padded(&self) -> bool {
        self.invocations * self.parts != self.threads()
    }

    pub fn subgroup_is_one_warp(&self) -> bool {
        self.lanes * self.parts == WARP
    }

    /// The number in the block of each part's thread.
    pub fn thread_indices(&self, b: &Builder<'_>) -> Values {
        let (first, step) = if self.has_warps {
            let start = b.mul(Intrinsic::SubgroupIndex.word(b, &[]), u64::from(self.lanes * self.parts));
            (b.add(start, Intrinsic::SubgroupLane.word(b, &[])), self.lanes)
        } else {
            (Intrinsic::InvocationIndex.word(b, &[]), self.invocations)
        };
        (0..self.parts).map(|part| b.add(first, u64::from(part * step))).collect()
    }

    pub fn exists(&self, b: &Builder<'_>, index: Value) -> Value {
        b.compare(index, Comparison::Lt, u64::from(self.threads()))
    }

    /// A special register, if it follows from the thread's index.
    pub fn special(&self, b: &Builder<'_>, special: Special, index: impl FnOnce() -> Value) -> Option<Value> {
        Some(match special {
            Special::ThreadId(axis) => {
                let (below, above) = (&self.block[..axis.into()], &self.block[usize::from(axis) + 1..]);
                let row = b.binary(Binary::Div { signed: false }, index(), u64::from(below.iter().product::<u32>()));
                match above.iter().product() {
                    1u32 => row,
                    _ => b.binary(Binary::Rem { signed: false }, row, u64::from(self.block[usize::from(axis)])),
                }
            }
            Special::LaneId if self.has_warps && self.lanes == WARP => Intrinsic::SubgroupLane.word(b, &[]),
            Special::LaneId => b.and(index(), u64::from(WARP - 1)),
            Special::WarpId => b.shr(index(), u64::from(WARP.ilog2()), false),
            _ => return None,
        })
    }
}

pub fn fix_block_size(function: &mut Function, block: [u32; 3]) {
    rewrite(function, |b, inst| {
        let value = match inst.op {
            Op::Special(Special::BlockSize(axis)) => block[usize::from(axis)],
            Op::Special(Special::ThreadId(axis)) if block[usize::from(axis)] == 1 => 0,
            _ => return None,
        };
        Some(Values::from_slice(&[b.constant(Width::B32, value.into())]))
    });
}
