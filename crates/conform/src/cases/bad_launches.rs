//! A launch that cannot run fails `vkEndCommandBuffer` with the cause. Nothing that is refused here is ever submitted.

use std::ffi::c_void;
use std::ptr::{null, without_provenance};

use cuvee_client::RawArgs;

use super::prelude::*;

pub const CASES: &[Case] = &[
    case!(too_few_arguments, Layer, "paramCount must be the kernel's number of arguments.").invalid(),
    case!(too_many_arguments, Layer, "paramCount must not be more than that either.").invalid(),
    case!(no_arguments_at_all, Layer, "A kernel with arguments needs one of the two lists.").invalid(),
    case!(null_argument, Layer, "Each element of pParams must point at a value.").invalid(),
    case!(oversized_grid, Layer, "Each grid dimension must be within maxComputeWorkGroupCount.").invalid(),
    case!(oversized_block, Layer, "A block has at most 1,024 threads, and at most 64 along z.").invalid(),
    case!(empty_block, Layer, "A block needs a thread.").invalid(),
    case!(block_beyond_the_launch_bounds, Layer, "A block must be within the kernel's own __launch_bounds__.")
        .invalid(),
    case!(oversized_shared_memory, Layer, "sharedMemBytes must be within the device's limit.").invalid(),
    case!(unknown_tag, Layer, "An extras list with an unknown tag is refused, with the tag.").invalid(),
    case!(missing_tag, Layer, "An extras list needs both the buffer and its size.").invalid(),
    case!(missing_end, Layer, "An extras list must end by its fifth slot.").invalid(),
    case!(short_argument_buffer, Layer, "The extras buffer must hold all of the kernel's arguments.").invalid(),
    case!(function_of_another_device, Layer, "The function must belong to the command buffer's device.").invalid(),
    case!(null_or_destroyed_function, Layer, "The function must be a live handle.").invalid().only(Api::Nv),
    case!(first_error_is_kept, Layer, "Later commands, good or bad, do not hide the first error.").invalid(),
    case!(error_in_a_secondary, Layer, "A secondary reports its own bad launch.").invalid(),
];

/// Checks that recording fails and names `facts`, and that the same buffer then records and runs a good launch.
fn expect_refused(cx: &Context, rig: &Rig, facts: &[&str], record: impl FnOnce(&Commands, &Buffer)) -> Result<()> {
    let (cells, commands) = (rig.cells()?, rig.commands()?);
    cx.expect_rejection(commands.record(Usage::empty(), |commands| record(commands, &cells)), facts)?;
    commands.record(Usage::empty(), |commands| rig.sandwich(commands, &cells, 1)).context("recording anew")?;
    rig.queue().execute(&commands)?;
    expect_steps(&cells, 1..=3)
}

/// Checks that the step kernel is refused with the `pParams` that `edit` makes of the right ones.
fn expect_params_refused(cx: &Context, facts: &[&str], edit: impl FnOnce(&mut Vec<*const c_void>)) -> Result<()> {
    let rig = cx.rig()?;
    expect_refused(cx, &rig, facts, |commands, cells| {
        let args = step_args(cells, 1);
        let mut params = args.pointers().to_vec();
        edit(&mut params);
        // SAFETY: each pointer is null or leads into `args`.
        unsafe { commands.launch_raw(&rig.kernel, step_shape(cells), RawArgs::params(&params)) };
    })
}

fn too_few_arguments(cx: &Context) -> Result<()> {
    expect_params_refused(cx, &["step", "2", "3"], |params| params.truncate(2))
}

fn too_many_arguments(cx: &Context) -> Result<()> {
    expect_params_refused(cx, &["step", "5", "3"], |params| params.extend_from_within(1..))
}

fn no_arguments_at_all(cx: &Context) -> Result<()> {
    expect_params_refused(cx, &["step", "3"], Vec::clear)
}

fn null_argument(cx: &Context) -> Result<()> {
    expect_params_refused(cx, &["step", "null"], |params| params[1] = null())
}

fn expect_shape_refused(cx: &Context, rig: &Rig, shape: Shape, facts: &[&str]) -> Result<()> {
    expect_refused(cx, rig, facts, |commands, cells| commands.launch(&rig.kernel, shape, &step_args(cells, 1)))
        .with_context(|| format!("with {shape:?}"))
}

fn oversized_grid(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    for (axis, cuda_limit) in [i32::MAX.cast_unsigned(), 65_535, 65_535].into_iter().enumerate() {
        let vulkan_limit = rig.adapter().properties.limits.max_compute_work_group_count[axis];
        let mut grid = [1; 3];
        grid[axis] = cuda_limit + 1;
        let limits = format!("{cuda_limit}|{vulkan_limit}");
        expect_shape_refused(cx, &rig, Shape::new(grid, 1), &["step", "grid", &grid[axis].to_string(), &limits])?;
    }
    Ok(())
}

fn oversized_block(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    expect_shape_refused(cx, &rig, Shape::new(1, 1025), &["step", "1025", "1024"])?;
    expect_shape_refused(cx, &rig, Shape::new(1, [64, 32]), &["step", "2048|64", "1024"])?;
    expect_shape_refused(cx, &rig, Shape::new(1, [1, 1, 65]), &["step", "65", "64"])?;
    // The number of threads is 2^32, which is zero in 32 bits.
    expect_shape_refused(cx, &rig, Shape::new(1, [65_536, 65_536]), &["step", "1024"])
}

fn empty_block(cx: &Context) -> Result<()> {
    expect_shape_refused(cx, &cx.rig()?, Shape::new(1, [32, 0]), &["step", "block", "0|empty"])
}

fn block_beyond_the_launch_bounds(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let bounded = rig.module(gpu::ARGUMENTS)?.function("bounded")?;
    expect_refused(cx, &rig, &["bounded", "128", "64"], |commands, cells| {
        commands.launch(&bounded, Shape::new(1, 128), &args![cells.address()]);
    })
}

fn oversized_shared_memory(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    [1 << 20, u32::MAX].into_iter().try_for_each(|bytes| {
        expect_shape_refused(cx, &rig, Shape::new(1, 1).shared(bytes), &["step", "shared", &bytes.to_string()])
    })
}

/// Checks that the step kernel is refused with the `pExtras` that `edit` makes of the usual five slots.
fn expect_extras_refused(
    cx: &Context,
    rig: &Rig,
    facts: &[&str],
    edit: impl FnOnce(&mut [*const c_void; 5]),
) -> Result<()> {
    expect_refused(cx, rig, facts, |commands, cells| {
        let (args, size) = (step_args(cells, 1), size_of::<StepConstants>());
        let mut list = RawArgs::extras_list(args.packed(), std::ptr::from_ref(&size).cast());
        edit(&mut list);
        // SAFETY: the list has five slots, and each pointer in it is null or leads to a live local.
        unsafe { commands.launch_raw(&rig.kernel, step_shape(cells), RawArgs::extras(&list, 1)) };
    })
}

fn unknown_tag(cx: &Context) -> Result<()> {
    expect_extras_refused(cx, &cx.rig()?, &["step", "tag", "7"], |list| list[2] = without_provenance(7))
}

fn missing_tag(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    expect_extras_refused(cx, &rig, &["step", "size"], |list| list[2] = RawArgs::END).context("with no size")?;
    expect_extras_refused(cx, &rig, &["step", "buffer"], |list| list.copy_within(2.., 0)).context("with no buffer")?;
    expect_extras_refused(cx, &rig, &["step", "null|buffer"], |list| list[1] = null()).context("with a null buffer")?;
    expect_extras_refused(cx, &rig, &["step", "null|size"], |list| list[3] = null()).context("with a null size")
}

fn missing_end(cx: &Context) -> Result<()> {
    expect_extras_refused(cx, &cx.rig()?, &["step", "end"], |list| list[4] = RawArgs::BUFFER)
}

fn short_argument_buffer(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    expect_refused(cx, &rig, &["step", "12", "16"], |commands, cells| {
        commands.launch_packed(&rig.kernel, step_shape(cells), &step_args(cells, 1).packed()[..12]);
    })
}

fn function_of_another_device(cx: &Context) -> Result<()> {
    let (rig, other) = (cx.rig()?, cx.new_rig()?);
    expect_refused(cx, &rig, &["step", "device"], |commands, cells| other.launch(commands, cells, 1))
}

fn null_or_destroyed_function(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let extension = ash::nv::cuda_kernel_launch::Device::new(&rig.adapter().instance, &rig);
    let destroyed = rig.module(gpu::ARGUMENTS)?.function("nothing")?.handle();
    [0, destroyed].into_iter().try_for_each(|handle| {
        let info = vk::CudaLaunchInfoNV::default().function(vk::Handle::from_raw(handle));
        let info = info.grid_dim_x(1).grid_dim_y(1).grid_dim_z(1).block_dim_x(1).block_dim_y(1).block_dim_z(1);
        // SAFETY: the case is that the layer looks the handle up, and does not follow it.
        expect_refused(cx, &rig, &["function"], |commands, _| unsafe {
            extension.cmd_cuda_launch_kernel(commands.handle(), &info)
        })
    })
}

fn first_error_is_kept(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    expect_refused(cx, &rig, &["step", "1025"], |commands, cells| {
        rig.sandwich(commands, cells, 1);
        commands.launch(&rig.kernel, Shape::new(1, 1025), &step_args(cells, 4));
        rig.sandwich(commands, cells, 5);
        commands.launch(&rig.kernel, step_shape(cells), &args![]);
        rig.sandwich(commands, cells, 8);
    })
}

fn error_in_a_secondary(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (cells, inner) = (rig.cells()?, rig.queue().pool()?.secondary()?);
    let record = |commands: &Commands| commands.launch(&rig.kernel, Shape::new(1, 1025), &step_args(&cells, 1));
    cx.expect_rejection(inner.record(Usage::empty(), record), &["step", "1025"])?;
    inner.record(Usage::empty(), |commands| rig.sandwich(commands, &cells, 1))?;
    rig.run(|commands| commands.execute(&[&inner]))?;
    expect_steps(&cells, 1..=3)
}
