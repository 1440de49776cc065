//! Finds the device's cooperative matrices, when the first kernel with matrix instructions is made.
//!
//! That takes two small dispatches, which borrow one of the program's queues. If anything goes wrong with them, kernels
//! multiply by shuffles instead.

use std::{
    ptr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use ash::vk;
use cuvee_ptx::matrix::{Element, Shape};
use cuvee_spirv::{Capabilities, MAX_PUSH_BYTES, MatrixForm, Shader, Target, find_cooperative_matrices};
use parking_lot::Mutex;

use super::{
    ShaderSide,
    memory::{Buffer, HostUse},
    pipeline::{Pipeline, Resources},
};
use crate::{
    driver::VulkanDriver,
    error::{Context, Error, Result},
    next::{Next, Piece},
    trace,
};

/// The queue may be waiting for a signal that the program sends only after this.
const PATIENCE: Duration = Duration::from_secs(5);
/// lavapipe compiles a shader as it first runs it.
const PATIENCE_ON_A_CPU: Duration = Duration::from_secs(120);
const BFLOAT16: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);

pub struct Matrices {
    /// The program has a first queue in this family, which computes.
    queue_family: Option<u32>,
    patience: Duration,
    target: OnceLock<Target>,
    /// A dispatch that had not ended in time.
    late: Mutex<Option<Dispatch>>,
}

impl Matrices {
    pub fn new(driver: &VulkanDriver, queue_family: Option<u32>) -> Self {
        let patience = if driver.is_cpu() { PATIENCE_ON_A_CPU } else { PATIENCE };
        Self { queue_family, patience, target: OnceLock::new(), late: Mutex::default() }
    }

    /// The side's target, with its matrices.
    pub fn target(&self, side: &ShaderSide) -> &Target {
        self.target.get_or_init(|| {
            let (_span, target) = (trace::span("module", "probe matrices"), &side.profile.support.target);
            let offered = offered(&side.next, target);
            let found = find_cooperative_matrices(target, &offered, |shader, words| self.run(side, shader, words));
            let matrices = found.inspect_err(|error| tracing::warn!("cooperative matrices are not used: {error}"));
            let matrices = matrices.unwrap_or_default();
            tracing::info!("{} of the device's {} cooperative matrices are used", matrices.len(), offered.len());
            matrices.iter().for_each(|matrix| tracing::debug!("{matrix:?}"));
            Target { matrices, ..target.clone() }
        })
    }

    fn run(&self, side: &ShaderSide, shader: Shader, words: &mut [u32]) -> Result<()> {
        let family = self.queue_family.ok_or_else(|| Error::refused("the device has no queue that computes"))?;
        let pipeline = Pipeline::new(side.layout(false)?, &side.profile.support, shader, Resources::default())?;
        let mut buffer = side.allocator.buffer(size_of_val(words) as u64, HostUse::Reads)?;
        buffer.write(0, bytemuck::cast_slice(words));
        let (pool, fence) = Default::default();
        let mut dispatch = Dispatch { next: side.next.clone(), pipeline, buffer, pool, fence, is_submitted: false };
        dispatch.submit(family)?;
        if let Err(error) = dispatch.wait(self.patience) {
            *self.late.lock() = Some(dispatch);
            return Err(error);
        }
        // SAFETY: the buffer has as many words, and the dispatch that wrote them has ended.
        unsafe { ptr::copy_nonoverlapping(dispatch.buffer.mapped().cast(), words.as_mut_ptr(), words.len()) };
        Ok(())
    }
}

/// The device's forms, as far as their types are enabled.
fn offered(next: &Next, target: &Target) -> Vec<MatrixForm> {
    let Some(list) = next.instance.cooperative_matrices.filter(|_| target.has(Capabilities::COOPERATIVE_MATRICES))
    else {
        return Vec::new();
    };
    let mut count = 0;
    // SAFETY: the device has the extension, and the array has room for the count. After an error it names no scope.
    let all = unsafe {
        let _ = list(next.physical, &mut count, ptr::null_mut());
        let mut all = vec![vk::CooperativeMatrixPropertiesKHR::default(); count as usize];
        let _ = list(next.physical, &mut count, all.as_mut_ptr());
        all
    };
    let element = |ty| match ty {
        vk::ComponentTypeKHR::FLOAT16 => Some(Element::F16),
        vk::ComponentTypeKHR::FLOAT32 => Some(Element::F32),
        vk::ComponentTypeKHR::SINT8 => Some(Element::S8),
        vk::ComponentTypeKHR::UINT8 => Some(Element::U8),
        // Sums that wrap have the same bits either way.
        vk::ComponentTypeKHR::SINT32 | vk::ComponentTypeKHR::UINT32 => Some(Element::S32),
        BFLOAT16 if target.has(Capabilities::BFLOAT16_MATRICES) => Some(Element::Bf16),
        _ => None,
    };
    let form = |it: &vk::CooperativeMatrixPropertiesKHR| {
        let is_plain = it.scope == vk::ScopeKHR::SUBGROUP && it.saturating_accumulation == vk::FALSE;
        let elements = [element(it.a_type)?, element(it.b_type)?, element(it.c_type)?];
        let form = MatrixForm { shape: Shape { m: it.m_size, n: it.n_size, k: it.k_size }, elements };
        let has_its_sign = form.is_signed(2) == (it.c_type == vk::ComponentTypeKHR::SINT32);
        (is_plain && it.c_type == it.result_type && has_its_sign).then_some(form)
    };
    all.iter().filter_map(form).collect()
}

/// One workgroup of a shader, whose argument is the buffer's address.
struct Dispatch {
    next: Arc<Next>,
    pipeline: Pipeline,
    buffer: Buffer,
    pool: vk::CommandPool,
    fence: vk::Fence,
    is_submitted: bool,
}

impl Dispatch {
    fn submit(&mut self, family: u32) -> Result<()> {
        let (commands, device) = ([self.record(family).context("recording a probe")?], &self.next.core);
        // SAFETY: the device is live.
        self.fence = unsafe { device.create_fence(&vk::FenceCreateInfo::default(), None) }?;
        let _alone =
            self.next.queues_in_use.try_write_for(PATIENCE).ok_or_else(|| Error::refused("the queues are busy"))?;
        // SAFETY: the device was made with this queue, and the lock keeps the program's threads from using it.
        unsafe {
            let queue = device.get_device_queue(family, 0);
            self.next.adopt(queue)?;
            device.queue_submit(queue, &[vk::SubmitInfo::default().command_buffers(&commands)], self.fence)
        }
        .context("submitting a probe")?;
        self.is_submitted = true;
        Ok(())
    }

    fn record(&mut self, family: u32) -> Result<vk::CommandBuffer> {
        let (device, pipeline, mut room) = (&self.next.core, &self.pipeline, [0; MAX_PUSH_BYTES]);
        let constants = pipeline.interface.push_constants(&self.buffer.address().to_le_bytes(), |_| 0, &mut room);
        // SAFETY: the pool is ours alone and its family computes. The layout covers every shader's push constants.
        unsafe {
            self.pool =
                device.create_command_pool(&vk::CommandPoolCreateInfo::default().queue_family_index(family), None)?;
            let info = vk::CommandBufferAllocateInfo::default().command_pool(self.pool).command_buffer_count(1);
            let commands = device.allocate_command_buffers(&info)?[0];
            self.next.adopt(commands)?;
            device.begin_command_buffer(commands, &vk::CommandBufferBeginInfo::default())?;
            device.cmd_bind_pipeline(commands, vk::PipelineBindPoint::COMPUTE, pipeline.handle);
            device.cmd_push_constants(commands, pipeline.layout.handle, vk::ShaderStageFlags::COMPUTE, 0, constants);
            device.cmd_dispatch(commands, 1, 1, 1);
            Piece::new(&self.next, commands).full_barrier();
            device.end_command_buffer(commands)?;
            Ok(commands)
        }
    }

    fn wait(&self, longest: Duration) -> Result<()> {
        // SAFETY: the fence is ours, and live.
        unsafe { self.next.core.wait_for_fences(&[self.fence], true, longest.as_nanos() as u64) }
            .context("waiting for a probe")
    }
}

impl Drop for Dispatch {
    fn drop(&mut self) {
        // A late one is dropped with its device, when the program's own work on the queue has ended.
        if self.is_submitted {
            let _ = self.wait(PATIENCE);
        }
        // SAFETY: nothing is pending that uses them, and null handles are allowed.
        unsafe {
            self.next.core.destroy_fence(self.fence, None);
            self.next.core.destroy_command_pool(self.pool, None);
        }
    }
}
