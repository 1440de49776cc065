//! A launch is no dispatch, even where one carries it out: it is not counted, has no stage, and binds nothing.

use ash::ext;
use cuvee_client::vk::{QueryPipelineStatisticFlags as Statistic, QueryResultFlags as Results};
use cuvee_client::{DeviceOptions, Owned};

use super::prelude::*;
use super::queries::{query_pool, read_query};

pub const CASES: &[Case] = &[
    case!(launches_are_not_counted, Cuda, "A count of compute invocations has the dispatches, and not the launches."),
    case!(copied_count_leaves_out_launches, Cuda, "So has its copy, and state outlasts that copy."),
    case!(inherited_count_leaves_out_launches, Cuda, "So has a count that a secondary buffer inherits."),
    case!(shader_object_survives, Plain, "A compute shader object, and its constants, outlast a launch."),
    case!(transfer_stage_semaphores_order_a_launch, Cuda, "A semaphore's wait may name only the transfer stage."),
    case!(transfer_stage_barriers_span_buffers, Cuda, "Such a barrier may be in the buffer before or after a launch."),
];

/// Those of one dispatch over the usual cells.
const INVOCATIONS: u64 = CELLS.next_multiple_of(64) as u64;

struct Counting {
    pool: Owned<vk::QueryPool>,
    cells: Buffer,
    rig: Rig,
}

impl Counting {
    fn new(cx: &Context, is_inherited: bool) -> Result<Self> {
        let offered = cx.adapter()?.core_features();
        require(offered.pipeline_statistics_query == vk::TRUE, "the device lacks statistics queries")?;
        require(!is_inherited || offered.inherited_queries == vk::TRUE, "the device cannot inherit a query")?;
        let features =
            vk::PhysicalDeviceFeatures::default().pipeline_statistics_query(true).inherited_queries(is_inherited);
        let rig = cx.rig_with(&DeviceOptions { features, ..cx.device_options() })?;
        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::PIPELINE_STATISTICS);
        let pool = query_pool(&rig, info.pipeline_statistics(Statistic::COMPUTE_SHADER_INVOCATIONS))?;
        Ok(Self { pool, cells: rig.cells()?, rig })
    }

    fn count(&self, commands: &Commands, record: impl FnOnce()) {
        // SAFETY: the pool has this query, which is reset before it begins.
        unsafe {
            self.rig.cmd_reset_query_pool(commands.handle(), *self.pool, 0, 1);
            self.rig.cmd_begin_query(commands.handle(), *self.pool, 0, vk::QueryControlFlags::empty());
            record();
            self.rig.cmd_end_query(commands.handle(), *self.pool, 0);
        }
    }

    /// Seven steps, four of them by dispatches.
    fn work(&self, commands: &Commands) {
        self.rig.sandwich(commands, &self.cells, 1);
        self.rig.launch(commands, &self.cells, 4);
        self.rig.sandwich(commands, &self.cells, 5);
    }

    fn expect_counted(&self) -> Result<()> {
        expect_eq("the count of invocations", read_query::<u64>(&self.pool, 0, Results::TYPE_64)?, 4 * INVOCATIONS)
    }
}

fn launches_are_not_counted(cx: &Context) -> Result<()> {
    let it = Counting::new(cx, false)?;
    it.rig.run(|commands| it.count(commands, || it.work(commands)))?;
    expect_steps(&it.cells, 1..=7).and(it.expect_counted())
}

fn copied_count_leaves_out_launches(cx: &Context) -> Result<()> {
    let it = Counting::new(cx, false)?;
    let out = it.rig.buffer_from(&[0u64], Place::Host)?;
    it.rig.run(|commands| {
        it.count(commands, || it.work(commands));
        let flags = Results::TYPE_64 | Results::WAIT;
        // SAFETY: the query has ended, and `out` has room for its one result.
        unsafe { it.rig.cmd_copy_query_pool_results(commands.handle(), *it.pool, 0, 1, out.handle(), 0, 8, flags) };
        it.rig.launch(commands, &it.cells, 8);
        it.rig.dispatch_bound(commands, &it.cells);
    })?;
    expect_steps(&it.cells, (1..=8).chain([7]))?;
    expect_eq("the copied count", out.read::<u64>()?[0], 4 * INVOCATIONS)
}

fn inherited_count_leaves_out_launches(cx: &Context) -> Result<()> {
    let it = Counting::new(cx, true)?;
    let secondary = it.rig.queue().pool()?.secondary()?;
    let inherited =
        vk::CommandBufferInheritanceInfo::default().pipeline_statistics(Statistic::COMPUTE_SHADER_INVOCATIONS);
    secondary.begin_inheriting(Usage::empty(), &inherited)?;
    it.work(&secondary);
    secondary.end()?;
    it.rig.run(|commands| it.count(commands, || commands.execute(&[&secondary])))?;
    expect_steps(&it.cells, 1..=7).and(it.expect_counted())
}

fn shader_object_survives(cx: &Context) -> Result<()> {
    require(cx.adapter()?.api_version() >= vk::API_VERSION_1_3, "the device lacks Vulkan 1.3")?;
    let mut feature = vk::PhysicalDeviceShaderObjectFeaturesEXT::default().shader_object(true);
    let rig = Rig::new(cx.device_with(&cx.device_options().extension(ext::shader_object::NAME), &mut [&mut feature])?)?;
    let (extension, cells) = (ext::shader_object::Device::new(&rig.adapter().instance, &rig), rig.cells()?);
    let (compute, range) = (vk::ShaderStageFlags::COMPUTE, [Device::PUSH_CONSTANTS]);
    let info = vk::ShaderCreateInfoEXT::default().stage(compute).code_type(vk::ShaderCodeTypeEXT::SPIRV);
    let info = info.code(gpu::STEP_SHADER).name(c"main").push_constant_ranges(&range);
    // SAFETY: `info` points at live locals, and at aligned SPIR-V.
    let shader =
        rig.call("vkCreateShadersEXT", || unsafe { extension.create_shaders(&[info], None) }.map_err(|it| it.1))?[0];
    let ran = rig.run(|commands| {
        // SAFETY: the shader is live, and a stage may have none.
        unsafe {
            extension.cmd_bind_shaders(
                commands.handle(),
                &[vk::ShaderStageFlags::VERTEX, compute],
                &[vk::ShaderEXT::null(), shader],
            )
        };
        commands.push(&rig.shader, 0, &StepConstants::new(&cells, 9));
        for key in 1..=2 {
            rig.launch(commands, &cells, key);
            rig.dispatch_bound(commands, &cells);
        }
    });
    // SAFETY: the work that used it has ended.
    unsafe { extension.destroy_shader(shader, None) };
    ran.and_then(|()| expect_steps(&cells, [1, 9, 2, 9]))
}

/// A fill, a launch and a copy, in three buffers that have no barriers but those which `between` records.
fn expect_three_buffers(
    cx: &Context,
    between: impl Fn(&Commands),
    submit: impl FnOnce(&Rig, &[Commands; 3]) -> Result<()>,
) -> Result<()> {
    let rig = cx.rig()?;
    let (cells, copy) = (rig.buffer(4 << 20, Place::Device)?, rig.buffer(4 << 20, Place::Host)?);
    let buffers @ [fill, launch, read] = &[rig.commands()?, rig.commands()?, rig.commands()?];
    buffers.iter().try_for_each(|commands| commands.begin(Usage::empty()))?;
    fill.fill(&cells, 5);
    between(fill);
    rig.launch_alone(launch, &cells, 1);
    between(read);
    read.copy(&cells, &copy);
    read.memory_barrier((Stage::TRANSFER, Access::TRANSFER_WRITE), (Stage::HOST, Access::HOST_READ));
    buffers.iter().try_for_each(Commands::end)?;
    submit(&rig, buffers)?;
    expect_same("cells", &copy.read()?, &stepped(5, 1 << 20, [1]))
}

fn transfer_stage_semaphores_order_a_launch(cx: &Context) -> Result<()> {
    expect_three_buffers(
        cx,
        |_| (),
        |rig, buffers| {
            let done = rig.timeline()?;
            let batch =
                |(commands, value)| Batch::of(commands).wait_at(Stage::TRANSFER, &done, value).signal(&done, value + 1);
            rig.queue().submit(&Vec::from_iter(buffers.iter().zip(0..).map(batch)), None)?;
            rig.wait_idle()
        },
    )
}

fn transfer_stage_barriers_span_buffers(cx: &Context) -> Result<()> {
    let scope = (Stage::TRANSFER, Access::TRANSFER_READ | Access::TRANSFER_WRITE);
    expect_three_buffers(
        cx,
        |commands| commands.memory_barrier(scope, scope),
        |rig, [fill, launch, read]| {
            rig.queue().submit(&[Batch::of(fill).then(launch).then(read)], None)?;
            rig.wait_idle()
        },
    )
}
