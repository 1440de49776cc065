//! A module that cannot be loaded gives `VK_ERROR_INITIALIZATION_FAILED` and the cause, and the device goes on.

use super::prelude::*;
use crate::support::chain::Fenced;

pub const CASES: &[Case] = &[
    case!(syntax_error_is_quoted, Plain, "PTX with a mistake is refused, with the compiler's words."),
    case!(missing_function_is_named, Plain, "A name that the module lacks is refused, and named."),
    case!(newer_target_is_named, Layer, "PTX for a later architecture is refused, with that architecture."),
    case!(newer_ptx_version_is_named, Layer, "PTX of a later version is refused, with that version."),
    case!(cubin_for_another_architecture_is_named, Layer, "Machine code that the device cannot run is refused."),
    case!(empty_module_is_refused, Layer, "dataSize must be greater than 0.").invalid(),
    case!(garbage_is_refused, Layer, "Random bytes, and SPIR-V, are refused as not being a module."),
    case!(truncated_ptx_is_refused, Layer, "PTX that stops inside a kernel is refused."),
    case!(
        truncated_binaries_are_refused,
        Layer,
        "A cubin or fatbin that is cut short is refused, and not read past its size."
    ),
    case!(truncated_cache_is_refused, Layer, "A cache blob that is cut short is refused.").only(Api::Nv),
    case!(damaged_cache_is_refused, Layer, "A cache blob with any one byte changed is refused.").only(Api::Nv),
    case!(pipeline_cache_is_refused, Layer, "A foreign blob, such as a VkPipelineCache's, is refused.").only(Api::Nv),
];

/// The words for data that is in none of the formats.
const NO_FORMAT: &str = "ptx|cubin|fatbin";

/// The words for data that stops early.
const CUT_SHORT: &str = "truncated|short|ends|end of|past|beyond|only";

/// Checks that `data`, placed at the very end of readable memory, is refused.
fn expect_refused(cx: &Context, device: &Device, data: &[u8], facts: &[&str]) -> Result<()> {
    let fenced = Fenced::new(data)?;
    cx.expect_rejection(device.module(fenced.bytes()), facts).with_context(|| format!("with {} bytes", data.len()))
}

/// Checks that the step kernel is refused after one edit, and that the device still works.
fn expect_edit_refused(cx: &Context, from: &str, to: &str, facts: &[&str]) -> Result<()> {
    let (rig, text) = (cx.rig()?, str::from_utf8(gpu::STEP)?);
    ensure!(text.contains(from), "the kernel has no `{from}` to replace");
    // A driver may put off compiling until a function is asked for.
    let attempt = rig.module(text.replacen(from, to, 1).as_bytes()).and_then(|module| module.function("step"));
    cx.expect_rejection(attempt, facts)?;
    rig.expect_working()
}

fn syntax_error_is_quoted(cx: &Context) -> Result<()> {
    expect_edit_refused(cx, "ret;", "frobnicate.u32 %r1, %r1; ret;", &["frobnicate"])
}

fn missing_function_is_named(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    cx.expect_rejection(rig.module(gpu::STEP)?.function("stride"), &["stride"])?;
    rig.expect_working()
}

fn newer_target_is_named(cx: &Context) -> Result<()> {
    expect_edit_refused(cx, ".target sm_75", ".target sm_990", &["990|99.0"])
}

fn newer_ptx_version_is_named(cx: &Context) -> Result<()> {
    expect_edit_refused(cx, ".version 9.0", ".version 99.0", &["99.0"])
}

fn cubin_for_another_architecture_is_named(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (cubin, name) = match rig.adapter().compute_capability() {
        Some((7, _)) => (gpu::STEP_CUBIN_90, "sm_90|9.0"),
        _ => (gpu::STEP_CUBIN_75, "sm_75|7.5"),
    };
    cx.expect_rejection(rig.module(cubin), &[name])?;
    rig.expect_working()
}

fn empty_module_is_refused(cx: &Context) -> Result<()> {
    let device = cx.device()?;
    cx.expect_rejection(device.module(&gpu::STEP[..0]), &["empty|0"])
}

fn garbage_is_refused(cx: &Context) -> Result<()> {
    let (rig, mut random) = (cx.rig()?, fastrand::Rng::with_seed(cx.setup.seed));
    for length in [1, 3, 64, 5000] {
        expect_refused(
            cx,
            &rig,
            &std::iter::repeat_with(|| random.u8(..)).take(length).collect::<Vec<_>>(),
            &[NO_FORMAT],
        )?;
    }
    expect_refused(cx, &rig, gpu::STEP_SHADER, &[NO_FORMAT]).context("with SPIR-V")?;
    rig.expect_working()
}

fn truncated_ptx_is_refused(cx: &Context) -> Result<()> {
    let (rig, end) = (cx.rig()?, gpu::STEP_TEXT.rfind("ret;").context("the kernel has no end")?);
    expect_refused(cx, &rig, &gpu::STEP[..end], &["line|end"])?;
    rig.expect_working()
}

/// Checks that each of several starts of `data` is refused as such.
fn expect_starts_refused(cx: &Context, device: &Device, data: &[u8]) -> Result<()> {
    [12, 40, data.len() / 2, data.len() - 8]
        .into_iter()
        .try_for_each(|length| expect_refused(cx, device, &data[..length], &[CUT_SHORT]))
}

fn truncated_binaries_are_refused(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    for_each(cx, ["cubin", "fatbin", "compressed fatbin"], |&kind| {
        let data = match kind {
            "cubin" => gpu::STEP_CUBIN_90,
            "fatbin" => gpu::STEP_FATBIN,
            _ => gpu::STEP_FATBIN_LZ4,
        };
        expect_starts_refused(cx, &rig, data)
    })?;
    rig.expect_working()
}

fn truncated_cache_is_refused(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let blob = rig.module(gpu::STEP)?.cache()?;
    expect_starts_refused(cx, &rig, &blob)?;
    rig.expect_step_in(&blob)
}

fn damaged_cache_is_refused(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let blob = rig.module(gpu::STEP)?.cache()?;
    for index in (0..64).chain((64..blob.len()).step_by(97)).chain([blob.len() - 1]) {
        let mut damaged = blob.clone();
        damaged[index] ^= 0x10;
        // Damage to the header may make it look like another version, a short blob, or no blob at all.
        let facts: &[&str] = if index < 64 { &[] } else { &["cache", "checksum|damaged"] };
        expect_refused(cx, &rig, &damaged, facts).with_context(|| format!("with byte {index} changed"))?;
    }
    rig.expect_step_in(&blob)
}

fn pipeline_cache_is_refused(cx: &Context) -> Result<()> {
    let device = cx.device()?;
    // SAFETY: the cache is made, read and destroyed in turn.
    let blob = unsafe {
        let cache = device.create_pipeline_cache(&Default::default(), None)?;
        let blob = device.get_pipeline_cache_data(cache);
        device.destroy_pipeline_cache(cache, None);
        blob?
    };
    expect_refused(cx, &device, &blob, &[NO_FORMAT])
}
