//! A device with `VK_NVX_image_view_handle`, and the kernel of `gpu/images.cu` that runs one instruction for each probe.

use std::ffi::CStr;
use std::ops::Deref;

use anyhow::{Context as _, Result, bail};
use bytemuck::{Pod, Zeroable};
use cuvee_client::ash::nvx::image_view_handle;
use cuvee_client::vk::{self, DescriptorType, ImageViewType as Kind};
use cuvee_client::{Buffer, Commands, Device, Function, Message, Module, Owned, Place, Shape, args};

use super::picture::Picture;
use super::texels::{Colour, Format};
use super::{gpu, mentions, refused};
use crate::Target;
use crate::context::Context;

/// As in the kernel. Those from `SampleBase` on are for 2D views, but for the sizes, which are for 3D ones.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Sample,
    Fetch,
    StoreFormatted,
    Load,
    Store,
    /// From a 1D view, 3 texels further on.
    FetchOffset,
    SampleBase,
    Gradient,
    /// By 3 and -2 texels.
    Offset,
    GatherRed,
    GatherGreen,
    GatherBlue,
    GatherAlpha,
    /// In pairs.
    Halves,
    SingleHalves,
    /// Under a predicate: a sample if the layer is 0, and otherwise the red gather.
    Guarded,
    /// Into a vector register, with a residency predicate.
    InVector,
    LoadClamped,
    LoadByte,
    StoreByte,
    LoadWide,
    StoreWide,
    /// Formatted, with fewer than four components.
    StoreOne,
    StorePair,
    ReduceMax,
    TextureSize,
    SurfaceSize,
    /// What [`Prober::write_kernel`] was given.
    Written,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Probe {
    pub layer: u32,
    pub at: [u32; 3],
    pub level: u32,
    pub data: [u32; 4],
}

impl Probe {
    /// At integer coordinates, whose third is the plane or the layer.
    pub fn at(at: [u32; 3]) -> Self {
        Self { layer: at[2], at, ..Self::default() }
    }

    pub fn point(layer: u32, at: [f64; 3], level: f64) -> Self {
        let bits = |value: f64| (value as f32).to_bits();
        Self { layer, at: at.map(bits), level: bits(level), data: [0; 4] }
    }

    pub fn with(self, data: [u32; 4]) -> Self {
        Self { data, ..self }
    }
}

/// A view, with a handle for it.
pub struct Handle {
    pub value: u64,
    pub kind: Kind,
    pub view: Owned<vk::ImageView>,
    pub sampler: Option<Owned<vk::Sampler>>,
}

/// Probes on the device, with room for their results.
pub struct Batch {
    probes: Buffer,
    pub results: Buffer,
    count: u32,
}

pub(crate) struct Prober<'a> {
    pub kernel: Function,
    pub module: Module,
    pub extension: image_view_handle::Device,
    device: Device,
    cx: &'a Context,
}

/// A sampler with one filter and one address mode throughout, a white border, and no limit on the level.
pub fn sampler(filter: vk::Filter, mode: vk::SamplerAddressMode) -> vk::SamplerCreateInfo<'static> {
    vk::SamplerCreateInfo::default()
        .mag_filter(filter)
        .min_filter(filter)
        .address_mode_u(mode)
        .address_mode_v(mode)
        .address_mode_w(mode)
        .max_lod(vk::LOD_CLAMP_NONE)
        .border_color(vk::BorderColor::FLOAT_OPAQUE_WHITE)
}

pub fn nearest() -> vk::SamplerCreateInfo<'static> {
    sampler(vk::Filter::NEAREST, vk::SamplerAddressMode::CLAMP_TO_EDGE)
}

impl Context {
    pub(crate) fn has_drivers_handles(&self) -> bool {
        matches!(self.target, Target::Native | Target::Inband | Target::Auto)
    }
}

impl<'a> Prober<'a> {
    pub fn new(cx: &'a Context) -> Result<Self> {
        Self::with(cx, &[], &mut [])
    }

    pub fn with(
        cx: &'a Context,
        extensions: &[&'static CStr],
        features: &mut [&mut dyn vk::ExtendsDeviceCreateInfo],
    ) -> Result<Self> {
        let adapter = cx.adapter()?;
        let mut options = cx.device_options().extension(image_view_handle::NAME);
        options.features.image_cube_array = adapter.core_features().image_cube_array;
        options.features.texture_compression_bc = adapter.core_features().texture_compression_bc;
        options.extensions.extend(extensions);
        let device = cx.device_with(&options, features)?;
        let (module, extension) =
            (device.module(gpu::IMAGES)?, image_view_handle::Device::new(&adapter.instance, &device));
        Ok(Self { kernel: module.function("probe")?, module, extension, device, cx })
    }

    /// The probe's module as a cubin. Ends the case where that does not run.
    pub fn machine_code(&self) -> Result<Module> {
        self.device
            .module(self.cx.choose_cubin(&self.device, &[(90, gpu::IMAGES_CUBIN_90), (80, gpu::IMAGES_CUBIN_80)])?)
    }

    pub fn texture(&self, picture: &Picture, sampler: &vk::SamplerCreateInfo<'_>) -> Result<Handle> {
        self.handle(&picture.whole(), DescriptorType::COMBINED_IMAGE_SAMPLER, Some(sampler))
    }

    pub fn surface(&self, view: &vk::ImageViewCreateInfo<'_>) -> Result<Handle> {
        self.handle(view, DescriptorType::STORAGE_IMAGE, None)
    }

    /// A handle of 0 fails the case, except on a device whose images cannot be shared at all.
    pub fn handle(
        &self,
        view: &vk::ImageViewCreateInfo<'_>,
        descriptor: DescriptorType,
        sampler: Option<&vk::SamplerCreateInfo<'_>>,
    ) -> Result<Handle> {
        self.handle_unless_refused(view, descriptor, sampler, None)
    }

    /// Like `handle`, but a handle of 0 is also a refusal if its message names each of the facts in `cause`.
    pub fn handle_unless_refused(
        &self,
        view: &vk::ImageViewCreateInfo<'_>,
        descriptor: DescriptorType,
        sampler: Option<&vk::SamplerCreateInfo<'_>>,
        cause: Option<&[&str]>,
    ) -> Result<Handle> {
        let handle = self.ask(view, descriptor, sampler)?;
        if handle.value != 0 {
            return Ok(handle);
        }
        let device_cause = match self.cx.target {
            Target::Cuda if self.adapter().is_cpu() => Some(&["CPU Vulkan driver"][..]),
            // lavapipe gives every colour image linear tiling.
            Target::Soft if !self.adapter().name().contains("llvmpipe") => Some(&["linear tiling"][..]),
            _ => None,
        };
        let reason = self.cx.take_messages().into_iter().rfind(Message::is_error).map(|message| message.text);
        let is_named = |facts: &[&str]| facts.iter().all(|fact| reason.as_ref().is_some_and(|it| mentions(it, fact)));
        // The driver's own handles come with no message.
        let is_drivers = cause.is_some() && self.cx.target == Target::Native;
        let is_refusal = is_drivers || cause.into_iter().chain(device_cause).any(is_named);
        let reason = format!("the handle is 0: {}", reason.as_deref().unwrap_or("no message says why"));
        Err(if is_refusal { refused(reason) } else { anyhow::Error::msg(reason) })
    }

    /// The handle may be 0.
    pub fn ask(
        &self,
        view: &vk::ImageViewCreateInfo<'_>,
        descriptor: DescriptorType,
        sampler: Option<&vk::SamplerCreateInfo<'_>>,
    ) -> Result<Handle> {
        // SAFETY: the callers' descriptions are valid.
        let (kind, view, sampler) = unsafe {
            let sampler = sampler.map(|info| self.own("vkCreateSampler", || self.create_sampler(info, None)));
            (
                view.view_type,
                self.own("vkCreateImageView", || self.create_image_view(view, None))?,
                sampler.transpose()?,
            )
        };
        Ok(Handle { value: self.query(*view, descriptor, sampler.as_deref()).into(), kind, view, sampler })
    }

    pub fn query(&self, view: vk::ImageView, descriptor: DescriptorType, sampler: Option<&vk::Sampler>) -> u32 {
        // SAFETY: the view and the sampler are alive.
        unsafe {
            (self.extension.fp().get_image_view_handle_nvx)(
                self.device.handle(),
                &handle_info(view, descriptor, sampler),
            )
        }
    }

    /// A device command that ash lacks.
    ///
    /// # Safety
    /// `F` must be the command's type.
    pub(super) unsafe fn command<F>(&self, name: &CStr) -> Result<F> {
        // SAFETY: the device is alive, and the caller vouches for the type.
        unsafe {
            let found = self.adapter().instance.get_device_proc_addr(self.device.handle(), name.as_ptr());
            Ok(std::mem::transmute_copy(&found.with_context(|| format!("{name:?} is null"))?))
        }
    }

    /// The command of revision 3.
    pub fn query_wide(
        &self,
        view: vk::ImageView,
        descriptor: DescriptorType,
        sampler: Option<&vk::Sampler>,
    ) -> Result<u64> {
        type Query = unsafe extern "system" fn(vk::Device, &vk::ImageViewHandleInfoNVX<'_>) -> u64;
        let revision = self.adapter().revision(image_view_handle::NAME);
        self.cx.require_supplied(revision >= Some(3), "the extension is older than revision 3")?;
        // SAFETY: this is the command's type, and the view and the sampler are alive.
        unsafe {
            let query: Query = self.command(c"vkGetImageViewHandle64NVX")?;
            Ok(query(self.device.handle(), &handle_info(view, descriptor, sampler)))
        }
    }

    pub fn batch(&self, probes: &[Probe]) -> Result<Batch> {
        let results = self.buffer(16 * probes.len() as u64, Place::Host)?;
        Ok(Batch { probes: self.buffer_from(probes, Place::Host)?, results, count: probes.len() as u32 })
    }

    pub fn launch(&self, commands: &Commands, op: Op, handle: &Handle, batch: &Batch) {
        let kinds = [Kind::TYPE_1D, Kind::TYPE_2D, Kind::TYPE_3D, Kind::TYPE_1D_ARRAY, Kind::TYPE_2D_ARRAY, Kind::CUBE];
        let shape = kinds.iter().position(|&kind| kind == handle.kind).unwrap_or(kinds.len());
        let (op, shape) = (1u32 << op as u32, 1u32 << shape);
        let args = args![handle.value, batch.probes.address(), batch.results.address(), batch.count, op, shape];
        commands.launch(&self.kernel, Shape::covering(batch.count, 64), &args);
    }

    pub fn probe(&self, op: Op, handle: &Handle, probes: &[Probe]) -> Result<Vec<[u32; 4]>> {
        let batch = self.batch(probes)?;
        self.run(|commands| self.launch(commands, op, handle, &batch))?;
        batch.results.read()
    }

    /// Checks that each probe gives its colour, to within `tolerance` in every component.
    pub fn expect(
        &self,
        op: Op,
        handle: &Handle,
        format: &Format,
        expected: &[(Probe, Colour)],
        tolerance: f64,
    ) -> Result<()> {
        let probes: Vec<_> = expected.iter().map(|(probe, _)| *probe).collect();
        let found = self.probe(op, handle, &probes)?.into_iter().map(|words| words.map(|word| format.value(word)));
        let mut wrong = found.zip(expected).filter(|(found, (_, expected))| !is_near(*found, *expected, tolerance));
        let Some((found, (probe, colour))) = wrong.next() else { return Ok(()) };
        let (count, total) = (wrong.count() + 1, expected.len());
        bail!("{count} of {total} differ: {op:?} at {probe:x?} gives {found:.5?}, but should give {colour:.5?}")
    }
}

pub fn is_near(found: Colour, expected: Colour, tolerance: f64) -> bool {
    (0..4).all(|component| (found[component] - expected[component]).abs() <= tolerance)
}

fn handle_info(
    view: vk::ImageView,
    descriptor: DescriptorType,
    sampler: Option<&vk::Sampler>,
) -> vk::ImageViewHandleInfoNVX<'static> {
    let info = vk::ImageViewHandleInfoNVX::default().image_view(view).descriptor_type(descriptor);
    info.sampler(sampler.copied().unwrap_or_default())
}

impl Deref for Prober<'_> {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

/// Texels from each of `levels`, in `layers` or in every plane, with their colours. The probes count from the start of
/// both ranges.
pub fn some_texels(
    picture: &Picture,
    levels: std::ops::Range<u32>,
    layers: std::ops::Range<u32>,
) -> Vec<(Probe, Colour)> {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut texels = Vec::new();
    for index in levels.clone() {
        let level = &picture.levels[index as usize];
        let slices = layers.start..layers.end.min(level.size[2]);
        for _ in 0..200 {
            let [x, y, z] = [rng.u32(..level.size[0]), rng.u32(..level.size[1]), rng.u32(slices.clone())];
            texels.push((
                Probe { level: index - levels.start, ..Probe::at([x, y, z - layers.start]) },
                level.colour([x, y, z]),
            ));
        }
    }
    texels
}

/// The same, from all of an image.
pub fn texels_of(picture: &Picture) -> Vec<(Probe, Colour)> {
    some_texels(picture, 0..picture.plan.levels, 0..u32::MAX)
}

/// What a conversion to single precision may lose.
pub const EXACT: f64 = 1e-6;

/// The CUDA manual keeps a filter's weights in 8 fractional bits. Each axis, and the level, may lose one unit of that
/// between colours from 0 to 1.
pub fn filter_tolerance(weights: usize) -> f64 {
    weights as f64 / 256.0
}
