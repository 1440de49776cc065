//! Modules in every form that callers have, their functions, and the cache blob.

use cuvee_client::Module;

use super::prelude::*;
use crate::support::chain::Fenced;

pub const CASES: &[Case] = &[
    case!(ptx_loads_with_its_nul, Plain, "PTX loads when dataSize counts its final NUL."),
    case!(ptx_loads_without_a_nul, Layer, "PTX ends at dataSize. NVIDIA's driver reads on to a NUL."),
    case!(ptx_is_not_read_past_its_size, Layer, "PTX that ends at the end of a page loads."),
    case!(ptx_loads_with_crlf, Plain, "PTX loads with Windows line endings.").beyond(),
    case!(ptx_loads_with_padding, Plain, "PTX loads with zeros after its NUL.").beyond(),
    case!(ptx_loads_with_junk_after_its_nul, Layer, "PTX ends at its first NUL."),
    case!(ptx_loads_with_a_byte_order_mark, Layer, "PTX loads as Notepad saves it. NVIDIA's driver refuses the mark."),
    case!(ptx_loads_with_accented_comments, Layer, "UTF-8 and Latin-1 comments load. NVIDIA's driver refuses them."),
    case!(cubin_loads, Plain, "Machine code for the device's own architecture loads.").beyond(),
    case!(fatbin_loads, Plain, "A fatbin with machine code and PTX loads, as DLSS needs.").beyond(),
    case!(compressed_fatbins_load, Plain, "Fatbins whose PTX is compressed with LZ4 or Zstandard load.").beyond(),
    case!(data_is_copied_at_creation, Plain, "pData may be overwritten as soon as the module exists."),
    case!(functions_are_independent, Plain, "Destroying one function leaves another of the same name working."),
    case!(variables_keep_their_values, Plain, "__constant__ and __device__ variables start initialised, and persist."),
    case!(each_module_has_its_own_variables, Plain, "Two modules made from the same PTX share no variable."),
    case!(variables_are_shared_by_short_and_long_runs, Plain, "A variable has one copy, whichever way a launch runs."),
    case!(modules_load_on_a_small_stack, Plain, "A large module loads from a thread with Wine's 1 MiB stack.").beyond(),
    case!(cache_loads_as_a_module, Plain, "The cache blob goes back in through vkCreateCudaModuleNV.").only(Api::Nv),
    case!(cache_outlives_its_device, Plain, "A blob, and the blob of a module made from it, load on a later device.")
        .only(Api::Nv),
    case!(cache_of_a_fatbin_loads, Plain, "A module that came from a fatbin has a cache too.").beyond().only(Api::Nv),
    case!(short_cache_buffer_is_untouched, Plain, "A short buffer gets no bytes, and VK_INCOMPLETE.").only(Api::Nv),
    case!(roomy_cache_buffer_gets_the_size, Plain, "A longer buffer gets the blob, and the size that was written.")
        .only(Api::Nv),
];

fn ptx_loads_with_its_nul(cx: &Context) -> Result<()> {
    cx.rig()?.expect_step_in(gpu::STEP)
}

fn ptx_loads_without_a_nul(cx: &Context) -> Result<()> {
    let followed = [gpu::STEP_TEXT.as_bytes(), b"this is not PTX\0"].concat();
    cx.rig()?.expect_step_in(&followed[..gpu::STEP_TEXT.len()])
}

fn ptx_is_not_read_past_its_size(cx: &Context) -> Result<()> {
    cx.rig()?.expect_step_in(Fenced::new(gpu::STEP_TEXT.trim_end().as_bytes())?.bytes())
}

fn ptx_loads_with_crlf(cx: &Context) -> Result<()> {
    cx.rig()?.expect_step_in(str::from_utf8(gpu::STEP)?.replace('\n', "\r\n").as_bytes())
}

fn ptx_loads_with_padding(cx: &Context) -> Result<()> {
    cx.rig()?.expect_step_in(&[gpu::STEP, &[0; 61]].concat())
}

fn ptx_loads_with_junk_after_its_nul(cx: &Context) -> Result<()> {
    cx.rig()?.expect_step_in(&[gpu::STEP, b"\xcd\xcd\xcd left over"].concat())
}

fn ptx_loads_with_a_byte_order_mark(cx: &Context) -> Result<()> {
    cx.rig()?.expect_step_in(&["\u{feff}".as_bytes(), gpu::STEP].concat())
}

fn ptx_loads_with_accented_comments(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    for_each(cx, ["UTF-8", "Latin-1"], |&encoding| match encoding {
        "UTF-8" => rig.expect_step_in(&["// Cuvée réservée\n/* 核 */\n".as_bytes(), gpu::STEP].concat()),
        _ => rig.expect_step_in(&[gpu::STEP_TEXT.as_bytes(), b"// Cuv\xe9e\n"].concat()),
    })
}

fn cubin_loads(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let cubins = [(90, gpu::STEP_CUBIN_90), (80, gpu::STEP_CUBIN_80), (75, gpu::STEP_CUBIN_75)];
    rig.expect_step_in(cx.choose_cubin(&rig, &cubins)?)
}

fn fatbin_loads(cx: &Context) -> Result<()> {
    cx.rig()?.expect_step_in(gpu::STEP_FATBIN)
}

fn compressed_fatbins_load(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    for_each(cx, ["LZ4", "Zstandard"], |&method| {
        rig.expect_step_in(if method == "LZ4" { gpu::STEP_FATBIN_LZ4 } else { gpu::STEP_FATBIN_ZSTD })
    })
}

fn data_is_copied_at_creation(cx: &Context) -> Result<()> {
    let (rig, mut data) = (cx.rig()?, gpu::STEP.to_vec());
    let (module, cells) = (rig.module(&data)?, rig.cells()?);
    data.fill(b'?');
    std::hint::black_box(&data);
    let kernel = module.function("step")?;
    rig.run(|commands| commands.launch(&kernel, step_shape(&cells), &step_args(&cells, 1)))?;
    expect_steps(&cells, [1])
}

fn functions_are_independent(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (module, cells) = (rig.module(gpu::STEP)?, rig.cells()?);
    let (first, second) = (module.function("step")?, module.function("step")?);
    rig.run(|commands| commands.launch(&first, step_shape(&cells), &step_args(&cells, 1)))?;
    drop(first);
    rig.run(|commands| commands.launch(&second, step_shape(&cells), &step_args(&cells, 2)))?;
    expect_steps(&cells, [1, 2])
}

/// Adds these primes to the counter of variables.cu, from a reusable command buffer that runs `times` times.
fn add_primes(device: &Device, module: &Module, indices: &[u32], times: usize) -> Result<()> {
    let add = module.function("add_prime")?;
    let commands = device.record(|commands| {
        for &index in indices {
            commands.launch(&add, Shape::new(1, 1), &args![index]);
            commands.barrier();
        }
    })?;
    (0..times).try_for_each(|_| device.queue().execute(&commands))
}

fn counter_of(device: &Device, module: &Module) -> Result<u32> {
    let (read, out) = (module.function("read_counter")?, device.buffer(4, Place::Host)?);
    device.run(|commands| commands.launch(&read, Shape::new(1, 1), &args![out.address()]))?;
    Ok(out.read()?[0])
}

fn variables_keep_their_values(cx: &Context) -> Result<()> {
    let device = cx.device()?;
    let module = device.module(gpu::VARIABLES)?;
    expect_eq("the counter at first", counter_of(&device, &module)?, 100)?;
    add_primes(&device, &module, &[0, 3], 2)?;
    expect_eq("the counter", counter_of(&device, &module)?, 100 + 2 * (2 + 7))
}

fn each_module_has_its_own_variables(cx: &Context) -> Result<()> {
    let device = cx.device()?;
    let (first, second) = (device.module(gpu::VARIABLES)?, device.module(gpu::VARIABLES)?);
    add_primes(&device, &first, &[1], 1)?;
    add_primes(&device, &second, &[2], 1)?;
    expect_eq("each counter", [counter_of(&device, &first)?, counter_of(&device, &second)?], [103, 105])
}

fn variables_are_shared_by_short_and_long_runs(cx: &Context) -> Result<()> {
    let device = cx.device()?;
    let module = device.module(gpu::VARIABLES)?;
    add_primes(&device, &module, &[1], 1)?;
    add_primes(&device, &module, &[0; 1000], 3)?;
    expect_eq("the counter", counter_of(&device, &module)?, 100 + 3 + 3 * 2000)
}

fn modules_load_on_a_small_stack(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    on_small_stack(1 << 20, || {
        rig.module(gpu::SCAN)?.function("scan_7_5_3")?;
        rig.expect_step_in(gpu::STEP)
    })
}

fn cache_loads_as_a_module(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    rig.expect_step_in(&rig.module(gpu::STEP)?.cache()?)
}

fn cache_outlives_its_device(cx: &Context) -> Result<()> {
    let blob = cx.new_device()?.module(gpu::STEP)?.cache()?;
    let rig = cx.rig()?;
    rig.expect_step_in(&blob)?;
    rig.expect_step_in(&rig.module(&blob)?.cache()?).context("with the second blob")
}

fn cache_of_a_fatbin_loads(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    rig.expect_step_in(&rig.module(gpu::STEP_FATBIN)?.cache()?)
}

fn short_cache_buffer_is_untouched(cx: &Context) -> Result<()> {
    let module = cx.device()?.module(gpu::STEP)?;
    let (_, size) = module.query_cache(None)?;
    ensure!(size > 1, "the cache has {size} bytes");
    let mut bytes = vec![0xa5; size];
    expect_eq("the result", module.query_cache(Some(&mut bytes[..size - 1]))?.0, vk::Result::INCOMPLETE)?;
    expect_same("the buffer", &bytes, &vec![0xa5; size])
}

fn roomy_cache_buffer_gets_the_size(cx: &Context) -> Result<()> {
    let module = cx.device()?.module(gpu::STEP)?;
    let blob = module.cache()?;
    let mut bytes = vec![0xa5; blob.len() + 100];
    expect_eq("the result and the size", module.query_cache(Some(&mut bytes))?, (vk::Result::SUCCESS, blob.len()))?;
    expect_same("the buffer", &bytes, &[blob, vec![0xa5; 100]].concat())
}
