//! The Vulkan program that is checked. It is this executable, started again with the name of what to run.

use std::ffi::CStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cuvee_client::ash::ext::debug_utils;
use cuvee_client::vk::{self, Handle};
use cuvee_client::{
    Api, Batch, Buffer, Commands, Device, DeviceOptions, Function, Instance, InstanceOptions, Module, Place, Shape,
    args,
};

const PLANTED: &str = include_str!("planted.ptx");
const LEGAL: &str = include_str!("legal.ptx");
const ELEMENTS: u32 = 128;
const BYTES: u64 = 4 * ELEMENTS as u64;

/// Three buffers side by side in one allocation, as a sub-allocator would put them.
struct Stage {
    device: Device,
    utils: debug_utils::Device,
    module: Module,
    is_mended: bool,
    before: Buffer,
    input: Buffer,
    output: Buffer,
}

/// Runs one case, or its mended twin. It prints what its debug messenger has heard, and whether the device was lost.
pub fn run(case: &str, is_mended: bool) -> Result<()> {
    let instance = Instance::new(&InstanceOptions::default())?;
    let options = DeviceOptions::new(Api::Nv).extension(cuvee_client::ash::nvx::image_view_handle::NAME);
    let device = instance.adapter(None)?.open(&options)?;
    let memory = device.memory(4 * BYTES, device.memory_type(u32::MAX, Place::Host)?)?;
    let [before, input, output] = [0, 1, 2].map(|index| memory.buffer(index * BYTES, BYTES));
    let (utils, module) = (debug_utils::Device::new(&instance, &device), device.module(PLANTED.as_bytes())?);
    let stage = Stage { device, utils, module, is_mended, before: before?, input: input?, output: output? };
    for (buffer, name) in [(&stage.before, c"before"), (&stage.input, c"in"), (&stage.output, c"out")] {
        buffer.write(&Vec::from_iter(0..ELEMENTS))?;
        stage.name(buffer.handle(), name)?;
    }
    match stage.run(case) {
        Err(error) if cuvee_client::result_of(&error) == Some(vk::Result::ERROR_DEVICE_LOST) => println!("lost"),
        outcome => outcome?,
    }
    let messages = instance.messages().take();
    messages.iter().filter(|message| message.id == "Cuvee").for_each(|message| println!("heard: {}", message.text));
    Ok(())
}

impl Stage {
    fn name(&self, handle: impl Handle, name: &CStr) -> Result<()> {
        let info = vk::DebugUtilsObjectNameInfoEXT::default().object_handle(handle).object_name(name);
        // SAFETY: the object is live, and the instance has the extension.
        Ok(unsafe { self.utils.set_debug_utils_object_name(&info) }?)
    }

    fn labelled(&self, commands: &Commands, name: &CStr, record: impl FnOnce()) {
        let label = vk::DebugUtilsLabelEXT::default().label_name(name);
        // SAFETY: the buffer is recording, and the label is closed again.
        unsafe {
            self.utils.cmd_begin_debug_utils_label(commands.handle(), &label);
            record();
            self.utils.cmd_end_debug_utils_label(commands.handle());
        }
    }

    fn kernel(&self, name: &str) -> Result<Function> {
        self.module.function(&format!("_Z{}{name}ILb{}EEvPiS0_i", name.len(), u8::from(self.is_mended)))
    }

    fn launch(&self, commands: &Commands, kernel: &Function, n: u32) {
        commands.launch(kernel, Shape::new(1, 64), &args![self.input.address(), self.output.address(), n]);
    }

    /// Runs a kernel in a secondary buffer, inside a label of each of the two buffers.
    fn run_alone(&self, name: &str, blocks: u32, input: u64) -> Result<()> {
        let (kernel, secondary) = (self.kernel(name)?, self.device.queue().pool()?.secondary()?);
        let arguments = args![input, self.output.address(), ELEMENTS];
        secondary.record(vk::CommandBufferUsageFlags::empty(), |commands| {
            self.labelled(commands, c"pass \"1\"", || commands.launch(&kernel, Shape::new(blocks, 64), &arguments));
        })?;
        self.device.run(|commands| self.labelled(commands, c"frame", || commands.execute(&[&secondary])))
    }

    fn run(&self, case: &str) -> Result<()> {
        match case {
            "legal" => self.run_legal(),
            "read_destroyed" | "write_freed" | "follow_stale_link" => self.use_after_free(case),
            "surface_too_small" | "surface_destroyed" => self.use_surface(case),
            _ if case.starts_with("order_") => self.run_unordered(case),
            _ => self.run_alone(case, if case == "one_too_many" { 3 } else { 1 }, self.input.address()),
        }
    }

    fn run_legal(&self) -> Result<()> {
        let module = self.device.module(LEGAL.as_bytes())?;
        for name in LEGAL.lines().filter_map(|line| line.strip_prefix(".visible .entry ")?.strip_suffix('(')) {
            let kernel = module.function(name)?;
            self.device.run(|commands| self.launch(commands, &kernel, ELEMENTS)).context(name.to_owned())?;
        }
        Ok(())
    }

    fn use_after_free(&self, case: &str) -> Result<()> {
        let buffer = match case {
            "write_freed" => self.device.buffer(BYTES, Place::Host)?,
            _ => self.input.memory().buffer(3 * BYTES, BYTES)?,
        };
        self.name(buffer.handle(), c"scratch")?;
        self.output.write(&[buffer.address()])?;
        let (address, _kept) = (buffer.address(), self.is_mended.then_some(buffer));
        self.run_alone(case, 1, address)
    }

    fn use_surface(&self, case: &str) -> Result<()> {
        let (device, format) = (&self.device, vk::Format::R32_UINT);
        let width = if case == "surface_too_small" && !self.is_mended { 32 } else { 64 };
        let info = vk::ImageCreateInfo::default()
            .image_type(vk::ImageType::TYPE_2D)
            .format(format)
            .extent(vk::Extent3D { width, height: 1, depth: 1 })
            .mip_levels(1)
            .array_layers(1)
            .samples(vk::SampleCountFlags::TYPE_1)
            .usage(vk::ImageUsageFlags::STORAGE);
        // SAFETY: each description is valid, and names only live objects.
        let (_memory, _image, view, handle) = unsafe {
            let image = device.own("vkCreateImage", || device.create_image(&info, None))?;
            let needs = device.get_image_memory_requirements(*image);
            let memory = device.memory(needs.size, device.memory_type(needs.memory_type_bits, Place::Device)?)?;
            device.bind_image_memory(*image, memory.handle(), 0)?;
            self.name(*image, c"canvas")?;
            let range = vk::ImageSubresourceRange::default().aspect_mask(vk::ImageAspectFlags::COLOR);
            let info = vk::ImageViewCreateInfo::default().image(*image).view_type(vk::ImageViewType::TYPE_2D);
            let info = info.format(format).subresource_range(range.level_count(1).layer_count(1));
            let view = device.own("vkCreateImageView", || device.create_image_view(&info, None))?;
            let handles = cuvee_client::ash::nvx::image_view_handle::Device::new(&device.adapter().instance, device);
            let info = vk::ImageViewHandleInfoNVX::default().image_view(*view);
            let info = info.descriptor_type(vk::DescriptorType::STORAGE_IMAGE);
            (memory, image, view, (handles.fp().get_image_view_handle_nvx)(device.handle(), &info))
        };
        let _kept = (self.is_mended || case != "surface_destroyed").then_some(view);
        self.run_alone("paint", 1, handle.into())
    }

    fn run_unordered(&self, case: &str) -> Result<()> {
        let (device, [produce, consume, every_other]) =
            (&self.device, ["produce", "consume", "every_other"].map(|name| self.kernel(name)));
        let (produce, consume, every_other) = (produce?, consume?, every_other?);
        let first = |commands: &Commands| match case {
            "order_fill" => commands.fill(&self.input, 0),
            "order_interleaved" => self.launch(commands, &every_other, 0),
            _ => self.launch(commands, &produce, 1),
        };
        let second = |commands: &Commands| match case {
            "order_copy" => commands.copy(&self.input, &self.before),
            "order_interleaved" => self.launch(commands, &every_other, self.is_mended.into()),
            _ => self.launch(commands, &consume, 1),
        };
        if ["order_launches", "order_fill", "order_copy", "order_interleaved"].contains(&case) {
            return device.run(|commands| {
                first(commands);
                if self.is_mended && case != "order_interleaved" {
                    commands.barrier();
                }
                second(commands);
            });
        }

        let bare = |record: &dyn Fn(&Commands)| {
            let commands = device.commands()?;
            commands.begin(vk::CommandBufferUsageFlags::empty())?;
            record(&commands);
            commands.end().map(|()| commands)
        };
        let (first, second, queue) = (bare(&first)?, bare(&second)?, device.queue());
        let (timeline, [early, late]) = (device.timeline()?, [device.fence()?, device.fence()?]);
        // The bug waits too, but for the signal before the one that it needs.
        queue.submit(&[Batch::default().signal(&timeline, 1)], Some(&early))?;
        queue.submit(&[Batch::of(&first).signal(&timeline, 2)], Some(&late))?;
        let (value, mut batch) = (1 + u64::from(self.is_mended), Batch::of(&second));
        match case {
            "order_semaphore" => batch = batch.wait(&timeline, value),
            "order_host_semaphore" => timeline.wait(value, Duration::MAX)?,
            "order_fence" => if self.is_mended { &late } else { &early }.wait(Duration::MAX)?,
            _ => bail!("there is no case {case}"),
        }
        queue.submit(&[batch], None)?;
        queue.wait_idle()
    }
}
