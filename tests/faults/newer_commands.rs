//! Commands of extensions that lavapipe has had since 26, around a cut. They are newer than ash, so their types are here.

use std::ffi::{CStr, c_void};
use std::ptr::null;

use anyhow::{Result, ensure};
use ash::ext::conditional_rendering;
use cuvee_client::{Api, Buffer, Commands, Device, DeviceOptions, Place, vk};

use crate::fake::Machine;
use crate::queries::Invocations;
use crate::reporter::Reporter;
use crate::rig::{self, Chained, Rig, WORD, command};

crate::tests! {
    a_launch_may_follow_commands_that_take_addresses: Machine::SOFT.newest(),
    a_condition_that_is_given_by_address_spans_a_cut: Machine::SOFT.newest(),
    a_query_copy_to_an_address_adds_what_was_counted_after_a_cut: Machine::SOFT.newest(),
    preprocessing_after_a_cut_takes_the_current_pieces_state: Machine::SOFT.validated(),
    preprocessing_takes_the_state_of_another_buffer_that_was_cut: Machine::SOFT.validated(),
}

/// Each extension's name, and the tag of its feature struct.
const ADDRESS_COMMANDS: (&CStr, i32) = (c"VK_KHR_device_address_commands", 1_000_318_006);
const GENERATED_COMMANDS: (&CStr, i32) = (c"VK_EXT_device_generated_commands", 1_000_572_000);

/// `VkDeviceAddressRangeKHR`: an address and a size.
type AddressRange = [u64; 2];
/// `VK_ADDRESS_COMMAND_FULLY_BOUND_BIT_KHR` and `VK_ADDRESS_COMMAND_STORAGE_BUFFER_USAGE_BIT_KHR`.
const BOUND_STORAGE: u32 = 2 | 4;

fn open((name, feature_tag): (&'static CStr, i32)) -> Result<Rig> {
    let adapter = rig::adapter()?;
    rig::require_extension(&adapter, name)?;
    let features = vk::PhysicalDeviceFeatures::default().pipeline_statistics_query(true);
    let extensions = vec![name, conditional_rendering::NAME, ash::khr::maintenance5::NAME];
    let mut conditions = vk::PhysicalDeviceConditionalRenderingFeaturesEXT::default().conditional_rendering(true);
    let mut maintenance = vk::PhysicalDeviceMaintenance5FeaturesKHR::default().maintenance5(true);
    let mut own = Chained::new(feature_tag, vk::TRUE);
    let options = DeviceOptions { features, extensions, ..DeviceOptions::new(Api::Nv) };
    Rig::of(adapter.open_with(&options, &mut [&mut own, &mut conditions, &mut maintenance])?)
}

fn a_launch_may_follow_commands_that_take_addresses() -> Result<()> {
    type Fill = unsafe extern "system" fn(vk::CommandBuffer, &AddressRange, u32, u32);
    type Update = unsafe extern "system" fn(vk::CommandBuffer, &AddressRange, u32, u64, &u32);
    let rig = open(ADDRESS_COMMANDS)?;
    let cell = |index: u64| [rig.cells.0.address() + 4 * index, 4];
    // SAFETY: the types are those of vk.xml, and each range is one cell.
    unsafe {
        let fill: Fill = command(&rig.device, c"vkCmdFillMemoryKHR")?;
        let update: Update = command(&rig.device, c"vkCmdUpdateMemoryKHR")?;
        rig.device.run(|commands| {
            fill(commands.handle(), &cell(1), BOUND_STORAGE, WORD);
            commands.barrier();
            rig.cells.chain(commands, &rig.copy, 1..2);
            update(commands.handle(), &cell(3), BOUND_STORAGE, 4, &WORD);
            commands.barrier();
            rig.cells.chain(commands, &rig.copy, 3..4);
        })?;
    }
    rig.cells.expect(4)
}

fn a_condition_that_is_given_by_address_spans_a_cut() -> Result<()> {
    /// `VkConditionalRenderingBeginInfo2EXT`: its tag, its chain, the range, the range's flags and its own.
    #[repr(C)]
    struct Condition(i32, *const c_void, AddressRange, u32, u32);
    type Begin = unsafe extern "system" fn(vk::CommandBuffer, &Condition);
    let rig = open(ADDRESS_COMMANDS)?;
    let (reporter, mut info) = (Reporter::new(&rig.device, 2)?, Buffer::info(4));
    info.usage |= vk::BufferUsageFlags::CONDITIONAL_RENDERING_EXT;
    let never = rig.device.buffer_with(&info, Place::Host)?;
    never.write(&[0u32])?;
    // SAFETY: the types are those of vk.xml, and the condition is a word of a buffer with that usage.
    unsafe {
        let begin: Begin = command(&rig.device, c"vkCmdBeginConditionalRendering2EXT")?;
        let end: vk::PFN_vkCmdEndConditionalRenderingEXT = command(&rig.device, c"vkCmdEndConditionalRenderingEXT")?;
        rig.device.run(|commands| {
            reporter.prepare(commands, 0, &[7; 32]);
            begin(commands.handle(), &Condition(1_000_318_012, null(), [never.address(), 4], BOUND_STORAGE, 0));
            rig.cells.chain(commands, &rig.copy, 0..1);
            commands.dispatch(1);
            end(commands.handle());
            reporter.prepare(commands, 1, &[7; 32]);
            commands.dispatch(1);
        })?;
    }
    ensure!(reporter.reports()? == [[0; 32], [7; 32]], "the condition did not cover just the first dispatch");
    rig.cells.expect(1)
}

fn a_query_copy_to_an_address_adds_what_was_counted_after_a_cut() -> Result<()> {
    /// The range is a `VkStridedDeviceAddressRangeKHR`: an address, a size and a stride.
    type Copy = unsafe extern "system" fn(vk::CommandBuffer, vk::QueryPool, u32, u32, &[u64; 3], u32, u32);
    let rig = open(ADDRESS_COMMANDS)?;
    let invocations = Invocations::new(&rig.device)?;
    invocations.count_around_a_launch(&rig)?;
    let (range, flags) = ([invocations.result.address(), 4, 4], vk::QueryResultFlags::WAIT.as_raw());
    // SAFETY: the type is that of vk.xml, and the range has room for the one query's one word.
    unsafe {
        let copy: Copy = command(&rig.device, c"vkCmdCopyQueryPoolResultsToMemoryKHR")?;
        rig.device.run(|commands| copy(commands.handle(), *invocations.pool, 0, 1, &range, BOUND_STORAGE, flags))?;
    }
    invocations.expect_whole_count()
}

/// `VkIndirectCommandsLayoutTokenEXT`: its tag, its chain, its type, its data and its offset.
#[repr(C)]
struct Token(i32, *const c_void, u32, usize, u32);

/// `VkIndirectCommandsLayoutCreateInfoEXT`.
#[repr(C)]
struct LayoutInfo<'a> {
    tag: i32,
    next: *const c_void,
    flags: u32,
    stages: vk::ShaderStageFlags,
    stride: u32,
    pipeline_layout: vk::PipelineLayout,
    token_count: u32,
    tokens: &'a Token,
}

/// `VkGeneratedCommandsPipelineInfoEXT`.
#[repr(C)]
struct PipelineInfo(i32, *const c_void, vk::Pipeline);

/// `VkGeneratedCommandsInfoEXT`.
#[repr(C)]
struct GeneratedInfo<'a> {
    tag: i32,
    next: &'a PipelineInfo,
    stages: vk::ShaderStageFlags,
    execution_set: u64,
    layout: u64,
    sequences: AddressRange,
    preprocessed: AddressRange,
    sequence_count: u32,
    count_address: u64,
    draw_count: u32,
}

type Preprocess = unsafe extern "system" fn(vk::CommandBuffer, &GeneratedInfo, vk::CommandBuffer);
type Execute = unsafe extern "system" fn(vk::CommandBuffer, vk::Bool32, &GeneratedInfo);

/// Lends `record` the means to preprocess one dispatch of the reporter, with a buffer's state, and to execute it.
fn with_generated_dispatch(
    device: &Device,
    reporter: &Reporter,
    record: impl FnOnce(&dyn Fn(&Commands, &Commands), &dyn Fn(&Commands)) -> Result<()>,
) -> Result<()> {
    type Create = unsafe extern "system" fn(vk::Device, &LayoutInfo, *const c_void, &mut u64) -> vk::Result;
    type Destroy = unsafe extern "system" fn(vk::Device, u64, *const c_void);
    const DISPATCH_TOKEN: u32 = 9;
    const EXPLICIT_PREPROCESS: u32 = 1;
    const PREPROCESS_USAGE: vk::BufferUsageFlags2KHR = vk::BufferUsageFlags2KHR::from_raw(1 << 31);

    let groups = device.buffer_from(&[1u32; 3], Place::Host)?;
    let mut usage = vk::BufferUsageFlags2CreateInfoKHR::default()
        .usage(PREPROCESS_USAGE | vk::BufferUsageFlags2KHR::SHADER_DEVICE_ADDRESS);
    let scratch =
        device.buffer_with(&vk::BufferCreateInfo::default().size(1 << 16).push_next(&mut usage), Place::Device)?;
    let (stages, mut layout) = (vk::ShaderStageFlags::COMPUTE, 0);
    let info = LayoutInfo {
        tag: 1_000_572_006,
        next: null(),
        flags: EXPLICIT_PREPROCESS,
        stages,
        stride: 12,
        pipeline_layout: vk::PipelineLayout::null(),
        token_count: 1,
        tokens: &Token(1_000_572_007, null(), DISPATCH_TOKEN, 0, 0),
    };
    // SAFETY: the types are those of vk.xml, and the scratch buffer has far more room than one dispatch needs.
    unsafe {
        let create: Create = command(device, c"vkCreateIndirectCommandsLayoutEXT")?;
        let destroy: Destroy = command(device, c"vkDestroyIndirectCommandsLayoutEXT")?;
        let preprocess: Preprocess = command(device, c"vkCmdPreprocessGeneratedCommandsEXT")?;
        let execute: Execute = command(device, c"vkCmdExecuteGeneratedCommandsEXT")?;
        create(device.handle(), &info, null(), &mut layout).result()?;
        let info = GeneratedInfo {
            tag: 1_000_572_004,
            next: &PipelineInfo(1_000_572_013, null(), *reporter.pipeline.handle),
            stages,
            execution_set: 0,
            layout,
            sequences: [groups.address(), groups.size()],
            preprocessed: [scratch.address(), scratch.size()],
            sequence_count: 1,
            count_address: 0,
            draw_count: 0,
        };
        let outcome = record(&|commands, state| preprocess(commands.handle(), &info, state.handle()), &|commands| {
            execute(commands.handle(), vk::TRUE, &info)
        });
        destroy(device.handle(), layout, null());
        outcome?;
    }
    ensure!(reporter.reports()? == [[7; 32]], "the generated dispatch did not run with its state");
    Ok(())
}

/// Validation checks that the state buffer is recording, and that it has the pipeline bound.
fn preprocessing_after_a_cut_takes_the_current_pieces_state() -> Result<()> {
    let rig = open(GENERATED_COMMANDS)?;
    let reporter = Reporter::new(&rig.device, 1)?;
    with_generated_dispatch(&rig.device, &reporter, |preprocess, execute| {
        rig.device.run(|commands| {
            reporter.prepare(commands, 0, &[7; 32]);
            rig.cells.chain(commands, &rig.copy, 0..1);
            preprocess(commands, commands);
            commands.barrier();
            execute(commands);
        })
    })?;
    rig.cells.expect(1)
}

/// vkd3d-proton preprocesses in a buffer of its own, which it submits ahead of the one that has the state.
fn preprocessing_takes_the_state_of_another_buffer_that_was_cut() -> Result<()> {
    let rig = open(GENERATED_COMMANDS)?;
    let (reporter, ahead) = (Reporter::new(&rig.device, 1)?, rig.device.commands()?);
    with_generated_dispatch(&rig.device, &reporter, |preprocess, execute| {
        ahead.begin(Default::default())?;
        let main = rig.device.record(|commands| {
            rig.cells.chain(commands, &rig.copy, 0..1);
            rig.cells.transfer(commands, 1);
            reporter.prepare(commands, 0, &[7; 32]);
            // This launch is still waiting for its cut when the state is taken.
            rig.cells.chain(commands, &rig.copy, 2..3);
            preprocess(&ahead, commands);
            execute(commands);
        })?;
        ahead.end()?;
        rig.device.queue().execute(&ahead)?;
        rig.execute(&main, 3)
    })
}
