//! A kernel reaches its images however the program binds its own descriptors, and leaves those bound.

use ash::{ext, khr};
use cuvee_client::Pipeline;

use super::prelude::*;
use crate::support::bindings::{Bindings, bind_sets, set_layout, whole};
use crate::support::picture::{Picture, Plan};
use crate::support::probe::*;
use crate::support::texels::Format;

pub const CASES: &[Case] = &[
    case!(descriptor_sets_survive, Plain, "Sets and pushed descriptors outlast a launch that samples."),
    case!(
        descriptor_buffers_survive,
        Plain,
        "So do descriptor buffers and their offsets, and the launch still samples."
    ),
    case!(secondary_buffer_samples, Plain, "A launch in a secondary command buffer reaches its images too."),
];

const BUFFER: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;

/// Fetches from a picture, each into results of its own.
struct Fetches {
    batches: [crate::support::probe::Batch; 2],
    texture: Handle,
    picture: Picture,
}

impl Fetches {
    fn new(prober: &Prober<'_>) -> Result<Self> {
        let picture = Picture::new(prober, Plan::plane(Format::WORD))?;
        let probes: Vec<_> = picture.levels[0].places().map(Probe::at).collect();
        let batches = [prober.batch(&probes)?, prober.batch(&probes)?];
        Ok(Self { batches, texture: prober.texture(&picture, &nearest())?, picture })
    }

    fn launch(&self, prober: &Prober<'_>, commands: &Commands, index: usize) {
        prober.launch(commands, Op::Fetch, &self.texture, &self.batches[index]);
        commands.barrier();
    }

    fn expect(&self) -> Result<()> {
        let level = &self.picture.levels[0];
        let expected: Vec<_> = level.places().map(|at| level.colour(at).map(|it| it as u32)).collect();
        self.batches.iter().try_for_each(|batch| expect_same("what was fetched", &batch.results.read()?, &expected))
    }
}

/// The cells, and the keys 7 and 8.
fn buffers(device: &Device) -> Result<[Buffer; 3]> {
    let from = |words: &[u32]| device.buffer_from(words, Place::Host);
    Ok([from(&[0; CELLS as usize])?, from(&[7])?, from(&[8])?])
}

/// The bound shader takes steps around two launches. `set_key` binds set 1 to one of the two keys, and set 0 stays.
fn expect_steps_around_launches(
    prober: &Prober<'_>,
    cells: &Buffer,
    bind: impl Fn(&Commands),
    set_key: impl Fn(&Commands, usize),
) -> Result<()> {
    let fetches = Fetches::new(prober)?;
    prober.run(|commands| {
        let step = || {
            commands.dispatch(step_shape(cells).grid);
            commands.barrier();
        };
        bind(commands);
        set_key(commands, 0);
        step();
        fetches.launch(prober, commands, 0);
        step();
        fetches.launch(prober, commands, 1);
        set_key(commands, 1);
        step();
    })?;
    fetches.expect().and(expect_steps(cells, [7, 7, 8]))
}

fn descriptor_sets_survive(cx: &Context) -> Result<()> {
    for_each(cx, ["bound", "pushed"], |&form| {
        let is_pushed = form == "pushed";
        let prober = Prober::with(cx, &[khr::push_descriptor::NAME][..is_pushed.into()], &mut [])?;
        let (bindings, [cells, keys @ ..]) = (Bindings::new(&prober, BUFFER)?, buffers(&prober)?);
        let flags =
            if is_pushed { vk::DescriptorSetLayoutCreateFlags::PUSH_DESCRIPTOR_KHR } else { Default::default() };
        let key_layout = set_layout(&prober, BUFFER, flags)?;
        let shader = prober.compute_pipeline(gpu::STEP_BOUND_SHADER, &[*bindings.layout, *key_layout])?;
        let (of_cells, of_keys) =
            (bindings.set(whole(&cells))?, [bindings.set(whole(&keys[0]))?, bindings.set(whole(&keys[1]))?]);
        let extension = khr::push_descriptor::Device::new(&prober.adapter().instance, &prober);
        let bind = |commands: &Commands| {
            commands.bind(&shader);
            bind_sets(commands, &shader, 0, &[of_cells], &[]);
        };
        expect_steps_around_launches(&prober, &cells, bind, |commands, key| {
            if !is_pushed {
                return bind_sets(commands, &shader, 1, &[of_keys[key]], &[]);
            }
            let info = [whole(&keys[key])];
            let write = vk::WriteDescriptorSet::default().descriptor_type(BUFFER).buffer_info(&info);
            // SAFETY: set 1 of the layout is for pushing, and the buffer outlives the run.
            unsafe {
                extension.cmd_push_descriptor_set(commands.handle(), shader.bind_point, *shader.layout, 1, &[write])
            }
        })
    })
}

fn descriptor_buffers_survive(cx: &Context) -> Result<()> {
    let adapter = cx.adapter()?;
    require(adapter.offers(ext::descriptor_buffer::NAME), "the device has no descriptor buffers")?;
    let mut features = vk::PhysicalDeviceDescriptorBufferFeaturesEXT::default().descriptor_buffer(true);
    let prober = Prober::with(cx, &[ext::descriptor_buffer::NAME, khr::synchronization2::NAME], &mut [&mut features])?;
    let extension = ext::descriptor_buffer::Device::new(&adapter.instance, &prober);
    let properties: vk::PhysicalDeviceDescriptorBufferPropertiesEXT<'_> = adapter.query();
    let layout = set_layout(&prober, BUFFER, vk::DescriptorSetLayoutCreateFlags::DESCRIPTOR_BUFFER_EXT)?;
    let flags = vk::PipelineCreateFlags::DESCRIPTOR_BUFFER_EXT;
    let shader: Pipeline = prober.compute_pipeline_with(gpu::STEP_BOUND_SHADER, &[*layout; 2], flags)?;

    // One set for each buffer, one after the other.
    let targets = buffers(&prober)?;
    // SAFETY: plain queries about a layout for descriptor buffers.
    let (size, start) = unsafe {
        (
            extension.get_descriptor_set_layout_size(*layout),
            extension.get_descriptor_set_layout_binding_offset(*layout, 0),
        )
    };
    let stride = size.next_multiple_of(properties.descriptor_buffer_offset_alignment);
    let mut bytes = vec![0u8; 3 * stride as usize];
    for (target, set) in targets.iter().zip(bytes.chunks_mut(stride as usize)) {
        let place = vk::DescriptorAddressInfoEXT::default().address(target.address()).range(target.size());
        let info =
            vk::DescriptorGetInfoEXT::default().ty(BUFFER).data(vk::DescriptorDataEXT { p_storage_buffer: &place });
        // SAFETY: the range is a live buffer's, and the slice has the size of such a descriptor.
        unsafe {
            extension.get_descriptor(&info, &mut set[start as usize..][..properties.storage_buffer_descriptor_size])
        };
    }
    let usage = vk::BufferUsageFlags::RESOURCE_DESCRIPTOR_BUFFER_EXT | vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS;
    let descriptors = prober.buffer_with(&Buffer::info(3 * stride).usage(usage), Place::Host)?;
    descriptors.write(&bytes)?;

    // SAFETY: buffer 0 is bound, and holds a set of this layout at the offset.
    let point = |commands: &Commands, set: u32, index: u64| unsafe {
        let (buffer, offsets) = (commands.handle(), [index * stride]);
        extension.cmd_set_descriptor_buffer_offsets(buffer, shader.bind_point, *shader.layout, set, &[0], &offsets)
    };
    let bind = |commands: &Commands| {
        let binding = vk::DescriptorBufferBindingInfoEXT::default().address(descriptors.address()).usage(usage);
        commands.bind(&shader);
        // SAFETY: the buffer has this usage, and outlives the run.
        unsafe { extension.cmd_bind_descriptor_buffers(commands.handle(), &[binding]) };
        point(commands, 0, 0);
    };
    expect_steps_around_launches(&prober, &targets[0], bind, |commands, key| point(commands, 1, 1 + key as u64))
}

fn secondary_buffer_samples(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let (fetches, secondary) = (Fetches::new(&prober)?, prober.queue().pool()?.secondary()?);
    secondary.record(Usage::empty(), |commands| fetches.launch(&prober, commands, 0))?;
    prober.run(|commands| {
        fetches.launch(&prober, commands, 1);
        commands.execute(&[&secondary]);
        // Nothing stays bound after a secondary buffer.
        fetches.launch(&prober, commands, 1);
    })?;
    fetches.expect()
}
