//! A compute shader that shows the state of its dispatch: it writes its push constants to the buffer that is bound.

use anyhow::Result;
use ash::khr::push_descriptor;
use cuvee_client::{Buffer, Commands, Device, Owned, Pipeline, Place, vk};

/// All of the push constants.
pub type Report = [u32; 32];

const BYTES: u64 = size_of::<Report>() as u64;
const STORAGE: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;
const COMPUTE: vk::PipelineBindPoint = vk::PipelineBindPoint::COMPUTE;

/// The pipeline, and a buffer with numbered slots for its reports.
pub struct Reporter {
    device: Device,
    pub pipeline: Pipeline,
    pub set_layout: Owned<vk::DescriptorSetLayout>,
    /// A set for each slot, or none if descriptors are pushed.
    sets: Vec<vk::DescriptorSet>,
    pusher: push_descriptor::Device,
    reports: Buffer,
    _pool: Option<Owned<vk::DescriptorPool>>,
}

impl Reporter {
    /// One that binds a descriptor set for each slot.
    pub fn new(device: &Device, slots: usize) -> Result<Self> {
        let reporter = Self::with_flags(device, slots, vk::DescriptorSetLayoutCreateFlags::empty())?;
        let sizes = [vk::DescriptorPoolSize { ty: STORAGE, descriptor_count: slots as u32 }];
        let info = vk::DescriptorPoolCreateInfo::default().max_sets(slots as u32).pool_sizes(&sizes);
        let layouts = vec![*reporter.set_layout; slots];
        // SAFETY: the pool has room for the sets, and each gets a range inside the buffer.
        unsafe {
            let pool = device.own("vkCreateDescriptorPool", || device.create_descriptor_pool(&info, None))?;
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(*pool).set_layouts(&layouts);
            let sets = device.allocate_descriptor_sets(&info)?;
            for (slot, &set) in sets.iter().enumerate() {
                device.update_descriptor_sets(&[write(&[reporter.range(slot)]).dst_set(set)], &[]);
            }
            Ok(Self { sets, _pool: Some(pool), ..reporter })
        }
    }

    /// One that pushes its descriptor. The device has enabled `VK_KHR_push_descriptor`.
    pub fn pushing(device: &Device, slots: usize) -> Result<Self> {
        Self::with_flags(device, slots, vk::DescriptorSetLayoutCreateFlags::PUSH_DESCRIPTOR_KHR)
    }

    fn with_flags(device: &Device, slots: usize, flags: vk::DescriptorSetLayoutCreateFlags) -> Result<Self> {
        let set_layout = set_layout(device, &[0], flags)?;
        Ok(Self {
            pipeline: device.compute_pipeline(include_bytes!("kernels/report.comp.spv"), &[*set_layout])?,
            set_layout,
            sets: Vec::new(),
            pusher: push_descriptor::Device::new(&device.adapter().instance, device),
            reports: device.buffer_from(&vec![Report::default(); slots], Place::Host)?,
            device: device.clone(),
            _pool: None,
        })
    }

    /// Another layout that is defined as the pipeline's is.
    pub fn layout(&self) -> Result<Owned<vk::PipelineLayout>> {
        self.device.pipeline_layout(&[*self.set_layout])
    }

    /// A template that pushes the descriptor.
    pub fn template(&self) -> Result<Owned<vk::DescriptorUpdateTemplate>> {
        let entries = [vk::DescriptorUpdateTemplateEntry::default().descriptor_type(STORAGE).descriptor_count(1)];
        let info = vk::DescriptorUpdateTemplateCreateInfo::default()
            .template_type(vk::DescriptorUpdateTemplateType::PUSH_DESCRIPTORS_KHR)
            .descriptor_update_entries(&entries)
            .pipeline_bind_point(COMPUTE)
            .pipeline_layout(*self.pipeline.layout);
        // SAFETY: the layout's first set is for pushing, and has this binding.
        let create = || unsafe { self.device.create_descriptor_update_template(&info, None) };
        self.device.own("vkCreateDescriptorUpdateTemplate", create)
    }

    /// Sends the next reports to this slot.
    pub fn aim(&self, commands: &Commands, layout: vk::PipelineLayout, slot: usize) {
        let buffer = commands.handle();
        // SAFETY: the layout's first set is this reporter's.
        unsafe {
            match self.sets.get(slot) {
                Some(&set) => self.device.cmd_bind_descriptor_sets(buffer, COMPUTE, layout, 0, &[set], &[]),
                None => self.pusher.cmd_push_descriptor_set(buffer, COMPUTE, layout, 0, &[write(&[self.range(slot)])]),
            }
        }
    }

    /// The same, with one of its templates.
    pub fn aim_by(
        &self,
        commands: &Commands,
        template: vk::DescriptorUpdateTemplate,
        layout: vk::PipelineLayout,
        slot: usize,
    ) {
        let range = self.range(slot);
        // SAFETY: the template reads one buffer's range from the start of its data.
        unsafe {
            self.pusher.cmd_push_descriptor_set_with_template(
                commands.handle(),
                template,
                layout,
                0,
                (&raw const range).cast(),
            );
        }
    }

    /// Pushes constants, from the word `first` on.
    pub fn push(&self, commands: &Commands, layout: vk::PipelineLayout, first: usize, words: &[u32]) {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        // SAFETY: the client's layouts have a report's worth of constants, for all stages.
        unsafe {
            self.device.cmd_push_constants(
                commands.handle(),
                layout,
                vk::ShaderStageFlags::ALL,
                4 * first as u32,
                &bytes,
            );
        }
    }

    /// Binds the pipeline, and sets all the state that it needs.
    pub fn prepare(&self, commands: &Commands, slot: usize, report: &Report) {
        commands.bind(&self.pipeline);
        self.aim(commands, *self.pipeline.layout, slot);
        self.push(commands, *self.pipeline.layout, 0, report);
    }

    pub fn reports(&self) -> Result<Vec<Report>> {
        self.reports.read()
    }

    fn range(&self, slot: usize) -> vk::DescriptorBufferInfo {
        vk::DescriptorBufferInfo { buffer: self.reports.handle(), offset: slot as u64 * BYTES, range: BYTES }
    }
}

/// A set layout with a storage buffer at each of these bindings.
pub fn set_layout(
    device: &Device,
    bindings: &[u32],
    flags: vk::DescriptorSetLayoutCreateFlags,
) -> Result<Owned<vk::DescriptorSetLayout>> {
    let one = vk::DescriptorSetLayoutBinding::default().descriptor_type(STORAGE).descriptor_count(1);
    let bindings: Vec<_> =
        bindings.iter().map(|&it| one.binding(it).stage_flags(vk::ShaderStageFlags::COMPUTE)).collect();
    let info = vk::DescriptorSetLayoutCreateInfo::default().flags(flags).bindings(&bindings);
    // SAFETY: the create info points at a live local.
    device.own("vkCreateDescriptorSetLayout", || unsafe { device.create_descriptor_set_layout(&info, None) })
}

fn write(range: &[vk::DescriptorBufferInfo; 1]) -> vk::WriteDescriptorSet<'_> {
    vk::WriteDescriptorSet::default().descriptor_type(STORAGE).buffer_info(range)
}
