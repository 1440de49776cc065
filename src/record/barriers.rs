//! What the program's pipeline barriers order, and the barriers that the layer records around and between launches.

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};

use crate::next::Piece;

/// Stages and accesses, before a barrier and after it. The bits of the first generation are the same in the second.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Masks {
    pub from: (u64, u64),
    pub to: (u64, u64),
}

#[derive(Clone, Copy)]
pub struct Barrier {
    /// It only orders memory accesses: no layout or ownership transfer, and nothing chained.
    pub is_plain: bool,
    /// All the stages that it names, on each side.
    stages: [u64; 2],
    pub reach: Reach,
    /// Those of its one global memory barrier, if it has nothing else.
    sole: Option<Masks>,
}

/// What a barrier orders by its global memory barriers, whichever resources the commands use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Less,
    /// Each launch after it reads what each before it has written.
    Launches,
    Everything,
}

impl Barrier {
    /// What is known of [`Piece::full_barrier`] as one of a run's.
    pub(super) const FULL: Self = {
        let stages = vk::PipelineStageFlags2::ALL_COMMANDS.as_raw();
        Self { is_plain: true, stages: [stages; 2], reach: Reach::Everything, sole: None }
    };

    /// `others` has the stages before and after each of its barriers that is not global.
    #[inline]
    pub fn new(is_plain: bool, global: impl Iterator<Item = Masks>, others: impl Iterator<Item = [u64; 2]>) -> Self {
        let mut barrier = Self { is_plain, stages: [0; 2], reach: Reach::Less, sole: None };
        for (index, masks) in global.enumerate() {
            barrier.stages = [barrier.stages[0] | masks.from.0, barrier.stages[1] | masks.to.0];
            (barrier.reach, barrier.sole) = (barrier.reach.max(Reach::of(masks)), (index == 0).then_some(masks));
        }
        for [from, to] in others {
            (barrier.stages, barrier.sole) = ([barrier.stages[0] | from, barrier.stages[1] | to], None);
        }
        barrier
    }

    pub fn starts_at_host(&self) -> bool {
        self.stages[0] & vk::PipelineStageFlags2::HOST.as_raw() != 0
    }

    pub fn reaches_host(&self) -> bool {
        self.stages[1] & vk::PipelineStageFlags2::HOST.as_raw() != 0
    }

    /// Whether it names any stage but the compute stage, which makes NVIDIA's driver drain the whole GPU.
    pub(super) fn is_wide(&self) -> bool {
        (self.stages[0] | self.stages[1]) & !vk::PipelineStageFlags2::COMPUTE_SHADER.as_raw() != 0
    }

    /// Whether the two are the same wide barrier, and one that [`between_launches`] does all of, among launches.
    pub(super) fn repeats(&self, other: &Self) -> bool {
        self.sole.is_some() && self.sole == other.sole && self.reach >= Reach::Launches && self.is_wide()
    }
}

impl Reach {
    #[inline]
    fn of(Masks { from: (from, writes), to: (to, uses) }: Masks) -> Self {
        use vk::{AccessFlags2 as Access, PipelineStageFlags2 as Stage};
        let ([from, to], [writes, uses]) = ([from, to].map(Stage::from_raw), [writes, uses].map(Access::from_raw));
        let reads = |it: Access| it.intersects(Access::MEMORY_READ | Access::SHADER_READ);
        let stores =
            |it: Access| it.intersects(Access::MEMORY_WRITE | Access::SHADER_WRITE | Access::SHADER_STORAGE_WRITE);
        let computes = |it: Stage| it.intersects(Stage::ALL_COMMANDS | Stage::COMPUTE_SHADER);
        if (from & to).contains(Stage::ALL_COMMANDS)
            && writes.contains(Access::MEMORY_WRITE)
            && uses.contains(Access::MEMORY_READ | Access::MEMORY_WRITE)
        {
            Self::Everything
        } else if computes(from) && computes(to) && stores(writes) && reads(uses) {
            Self::Launches
        } else {
            Self::Less
        }
    }
}

const LAUNCHES_BEFORE: (Stage, Access) = (Stage::COMPUTE_SHADER, Access::SHADER_WRITE);
const LAUNCHES_AFTER: (Stage, Access) =
    (Stage::COMPUTE_SHADER, Access::from_raw(Access::SHADER_READ.as_raw() | Access::SHADER_WRITE.as_raw()));

pub(super) fn before_launches(piece: Piece) {
    record(piece, (Stage::ALL_COMMANDS, Access::MEMORY_WRITE), LAUNCHES_AFTER);
}

pub(super) fn between_launches(piece: Piece) {
    record(piece, LAUNCHES_BEFORE, LAUNCHES_AFTER);
}

/// A barrier that reaches the host is much slower on some GPUs.
pub(super) fn after_launches(piece: Piece, reaches_host: bool) {
    let (stages, accesses) = (Stage::ALL_COMMANDS, Access::MEMORY_READ | Access::MEMORY_WRITE);
    let to = if reaches_host { (stages | Stage::HOST, accesses | Access::HOST_READ) } else { (stages, accesses) };
    record(piece, LAUNCHES_BEFORE, to);
}

fn record(piece: Piece, from: (Stage, Access), to: (Stage, Access)) {
    let (memory, flags) =
        ([vk::MemoryBarrier::default().src_access_mask(from.1).dst_access_mask(to.1)], vk::DependencyFlags::empty());
    // SAFETY: launches are recorded outside any render pass, for a queue that computes.
    unsafe { piece.next.core.cmd_pipeline_barrier(piece.handle(), from.0, to.0, flags, &memory, &[], &[]) };
}
