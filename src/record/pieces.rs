//! The driver's command buffers behind one of the program's.
//!
//! The program's own buffer is piece 0. Later pieces come from its pool, which the program locks while it records,
//! resets or frees that buffer. Those are the only times at which pieces are allocated and freed.

use std::{ffi::c_void, ptr, sync::Arc};

use ash::{
    prelude::VkResult,
    vk::{self, CommandBufferUsageFlags as Usage},
};
use bumpalo::Bump;
use cuvee_ffi::heap::{BindHeapInfo, InheritedHeaps};

use crate::{
    chain::{Copier, Valid},
    next::{Next, Piece, created},
    side::shader::BoundHeaps,
};

pub struct Pieces {
    next: Arc<Next>,
    /// The piece that commands go to now.
    current: vk::CommandBuffer,
    first: vk::CommandBuffer,
    /// All but the first.
    allocated: Vec<vk::CommandBuffer>,
    pool: vk::CommandPool,
    level: vk::CommandBufferLevel,
    /// Why the pool's buffers cannot take a dispatch.
    lacks_compute: Option<&'static str>,
    begin: BeginInfo,
}

/// How the program began its buffer, which is how every later piece begins.
#[derive(Default)]
struct BeginInfo {
    flags: Usage,
    /// This chain, and that of `inheritance`, lie in the arena.
    chain: *const c_void,
    inheritance: Option<vk::CommandBufferInheritanceInfo<'static>>,
    inherits_condition: bool,
    heaps: BoundHeaps,
    arena: Bump,
}

/// A piece that has begun, and that is not the current one yet.
pub struct NewPiece(vk::CommandBuffer);

impl Pieces {
    /// # Safety
    /// `first` must be a command buffer of this level, from this pool of this device. The result must be used only as
    /// the program's valid calls on that buffer direct, and be dropped before the pool is destroyed.
    pub unsafe fn new(
        next: Arc<Next>,
        first: vk::CommandBuffer,
        pool: vk::CommandPool,
        level: vk::CommandBufferLevel,
        lacks_compute: Option<&'static str>,
    ) -> Self {
        Self {
            next,
            current: first,
            first,
            allocated: Vec::new(),
            pool,
            level,
            lacks_compute,
            begin: BeginInfo::default(),
        }
    }

    /// Begins piece 0.
    pub fn begin(&mut self, info: Valid<vk::CommandBufferBeginInfo>) -> vk::Result {
        self.begin.keep(info, self.is_secondary());
        // SAFETY: this is the program's own call.
        unsafe { (self.next.core.fp_v1_0().begin_command_buffer)(self.first, &*info) }
    }

    #[inline]
    pub fn current(&self) -> Piece<'_> {
        // SAFETY: `new` requires that the program is recording its buffer, and `current` then has begun and not ended.
        unsafe { Piece::new(&self.next, self.current) }
    }

    pub fn next(&self) -> &Next {
        &self.next
    }

    /// Begins a further piece as the program began the first.
    pub fn begin_another(&mut self) -> VkResult<NewPiece> {
        let device = &self.next.core;
        let allocate =
            vk::CommandBufferAllocateInfo::default().command_pool(self.pool).level(self.level).command_buffer_count(1);
        // SAFETY: the program holds the pool's lock while it records, and the call fills in the one handle.
        let piece =
            unsafe { created(|piece| (device.fp_v1_0().allocate_command_buffers)(device.handle(), &allocate, piece)) }?;
        self.allocated.push(piece);
        // SAFETY: the buffer has just been allocated.
        unsafe { self.next.adopt(piece) }?;

        let mut begin = vk::CommandBufferBeginInfo::default().flags(self.begin.flags);
        begin.p_next = self.begin.chain;
        begin.p_inheritance_info = self.begin.inheritance.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: this is a copy of what was valid for the program's buffer, which has the same pool and level.
        unsafe { device.begin_command_buffer(piece, &begin) }?;
        Ok(NewPiece(piece))
    }

    /// Records a whole piece beside the current one.
    pub fn record_aside(&mut self, record: impl FnOnce(Piece)) -> VkResult<vk::CommandBuffer> {
        let NewPiece(piece) = self.begin_another()?;
        // SAFETY: the piece has begun, and only this function knows it.
        unsafe {
            record(Piece::new(&self.next, piece));
            self.next.core.end_command_buffer(piece).map(|()| piece)
        }
    }

    /// Ends the current piece, which must have nothing open, and goes on in the new one.
    pub fn switch_to(&mut self, NewPiece(piece): NewPiece) -> VkResult<()> {
        let ended = self.end();
        self.current = piece;
        ended
    }

    pub fn end(&mut self) -> VkResult<()> {
        // SAFETY: the current piece is recording.
        unsafe { self.next.core.end_command_buffer(self.current) }
    }

    /// Frees all pieces but the first.
    pub fn reset(&mut self) {
        self.current = self.first;
        if !self.allocated.is_empty() {
            // SAFETY: the program is resetting or freeing its buffer, so it holds the pool's lock and no piece is pending.
            unsafe { self.next.core.free_command_buffers(self.pool, &self.allocated) };
            self.allocated.clear();
        }
    }

    pub fn is_secondary(&self) -> bool {
        self.level == vk::CommandBufferLevel::SECONDARY
    }

    pub fn is_reusable(&self) -> bool {
        !self.begin.flags.contains(Usage::ONE_TIME_SUBMIT)
    }

    /// Whether this is a secondary buffer that lies wholly inside a render pass.
    pub fn continues_pass(&self) -> bool {
        self.is_secondary() && self.begin.flags.contains(Usage::RENDER_PASS_CONTINUE)
    }

    /// Whether the primary buffer's conditional rendering may cover the commands outside a pass.
    pub fn inherits_condition(&self) -> bool {
        self.begin.inherits_condition && !self.continues_pass()
    }

    /// Whether a dispatch here could be under the condition or the statistics query of the buffer that executes this one.
    #[inline]
    pub fn inherits_scopes_of_dispatches(&self) -> bool {
        let counted = vk::QueryPipelineStatisticFlags::COMPUTE_SHADER_INVOCATIONS;
        let inherits = |it: &vk::CommandBufferInheritanceInfo| {
            self.begin.inherits_condition || it.pipeline_statistics.contains(counted)
        };
        self.begin.inheritance.as_ref().is_some_and(inherits) && !self.continues_pass()
    }

    /// It ends the sentence "it runs as a compute shader, but".
    #[inline]
    pub fn obstacle_to_dispatches(&self) -> Option<&'static str> {
        let heaps = "its secondary command buffer inherits descriptor heaps, beside which it cannot push constants";
        self.lacks_compute.or((self.begin.heaps != BoundHeaps::default()).then_some(heaps))
    }

    pub fn inherited_heaps(&self) -> BoundHeaps {
        self.begin.heaps
    }

    pub fn inherits_queries(&self) -> bool {
        let inherited = self.begin.inheritance;
        inherited.is_some_and(|it| it.occlusion_query_enable == vk::TRUE || !it.pipeline_statistics.is_empty())
    }
}

impl Drop for Pieces {
    fn drop(&mut self) {
        self.reset();
    }
}

impl BeginInfo {
    fn keep(&mut self, info: Valid<vk::CommandBufferBeginInfo>, is_secondary: bool) {
        self.arena.reset();
        let copier = Copier::new(&self.arena);
        // The other structs describe a render pass, in which nothing is cut. Outside one they may hold stale pointers.
        let wanted = |s_type| {
            s_type == vk::StructureType::DEVICE_GROUP_COMMAND_BUFFER_BEGIN_INFO
                || s_type == vk::StructureType::COMMAND_BUFFER_INHERITANCE_CONDITIONAL_RENDERING_INFO_EXT
                || s_type == <InheritedHeaps as vk::TaggedStructure>::STRUCTURE_TYPE
        };
        // SAFETY: VUID-vkBeginCommandBuffer-commandBuffer-00051 makes this pointer valid for a secondary buffer.
        let inherited = is_secondary.then(|| unsafe { Valid::new(info.p_inheritance_info) });
        let condition = inherited.and_then(Valid::find::<vk::CommandBufferInheritanceConditionalRenderingInfoEXT>);

        // SAFETY: VUID-VkCommandBufferInheritanceDescriptorHeapInfoEXT-pSamplerHeapBindInfo-parameter and its twin.
        let range = |bound: *const BindHeapInfo| unsafe { bound.as_ref() }.map(|it| it.heap_range).unwrap_or_default();
        let heaps = inherited.and_then(Valid::find::<InheritedHeaps>);
        let heaps = heaps.map(|it| BoundHeaps { resources: range(it.resources), samplers: range(it.samplers) });
        self.heaps = heaps.unwrap_or_default();
        self.flags = info.flags;
        self.chain = info.copy_chain_into(&copier, wanted);
        self.inherits_condition = condition.is_some_and(|it| it.conditional_rendering_enable == vk::TRUE);
        self.inheritance = inherited.map(|given| vk::CommandBufferInheritanceInfo {
            p_next: given.copy_chain_into(&copier, wanted),
            occlusion_query_enable: given.occlusion_query_enable,
            query_flags: given.query_flags,
            pipeline_statistics: given.pipeline_statistics,
            ..Default::default()
        });
    }
}
