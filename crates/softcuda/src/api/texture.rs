//! Texture objects and surface objects.

use cuvee_jit::{Format, Image, Level, Number, Sampler, Shape, Wrap};

use super::{Out, Status, call, produce};
use crate::array::{self, Array, Mipmapped};
use crate::context::{Context, current};
use crate::error::{Error, Result, require};
use crate::handle::Handle;

// The values of `CUresourcetype`.
const ARRAY: u32 = 0;
const MIPMAPPED: u32 = 1;
const LINEAR: u32 = 2;
const PITCHED: u32 = 3;

const READ_AS_INTEGER: u32 = 0x01;
const NORMALIZED: u32 = 0x02;
const SRGB: u32 = 0x10;
const SEAMLESS: u32 = 0x40;
/// softcuda's own, for Vulkan's samplers: a level of detail above 0 takes the filter that the description does not name.
const MINIFIES_OTHERWISE: u32 = 1 << 31;

/// The start of a `CUDA_RESOURCE_DESC`. Its union's members all begin alike.
#[repr(C)]
struct Resource {
    kind: u32,
    /// An array's handle, or an address.
    start: usize,
    format: u32,
    channels: u32,
    /// In bytes for linear memory.
    width: usize,
    height: usize,
    pitch: usize,
}

/// The start of a `CUDA_TEXTURE_DESC`.
#[repr(C)]
struct Sampling {
    address_modes: [u32; 3],
    filter: u32,
    flags: u32,
    _max_anisotropy: u32,
    level_filter: u32,
    level_bias: f32,
    min_level: f32,
    max_level: f32,
    border: [u32; 4],
}

/// The start of a `CUDA_RESOURCE_VIEW_DESC`.
#[repr(C)]
struct View {
    format: u32,
    size: [usize; 3],
    first_level: u32,
    last_level: u32,
    first_layer: u32,
    last_layer: u32,
}

fn whole(array: &Array) -> Image {
    let (layered, levels) = (array.descriptor.is_layered(), array.levels.clone());
    Image { shape: array.shape, layered, format: array.format, levels, sampler: None }
}

impl Resource {
    fn image(&self, context: &Context) -> Result<Image> {
        let format = match self.kind {
            ARRAY => return Ok(whole(&*Handle(self.start).get()?)),
            MIPMAPPED => return Ok(whole(&Handle(self.start).get::<Mipmapped>()?.whole)),
            LINEAR | PITCHED => array::format(self.format, self.channels)?,
            _ => return Err(Error::InvalidValue),
        };
        let (shape, size, row_pitch) = match self.kind {
            LINEAR => (Shape::Line, [self.width / format.bytes() as usize, 1, 1], self.width as u64),
            _ => (Shape::Plane, [self.width, self.height, 1], self.pitch as u64),
        };
        require(size.iter().all(|size| (1..=i32::MAX as usize).contains(size)))?;
        let (address, row) = (self.start as u64, size[0] as u64 * format.bytes());
        let bytes = row_pitch.saturating_mul(size[1] as u64 - 1).saturating_add(row);
        require(row <= row_pitch && context.engine.memory.holds(address, bytes)?)?;
        let levels = vec![Level { address, size: size.map(|size| size as u32), row_pitch, slice_pitch: 0 }];
        Ok(Image { shape, layered: false, format, levels, sampler: None })
    }
}

impl View {
    fn apply(&self, image: &mut Image) -> Result {
        // Each type comes with 1, 2 and 4 channels in turn. The block-compressed formats follow. Whatever its manual
        // says, NVIDIA's driver refuses a view with no format.
        let (types, index) =
            ([0x01, 0x08, 0x02, 0x09, 0x03, 0x0a, 0x10, 0x20], self.format.checked_sub(1).ok_or(Error::InvalidValue)?);
        let unsupported = || crate::log::unsupported("cuTexObjectCreate with a block-compressed view");
        let format = array::format(*types.get(index as usize / 3).ok_or_else(unsupported)?, 1 << (index % 3))?;
        require(format.bytes() == image.format.bytes() && image.format.compression().is_none())?;
        // A borrowed array's swizzle stays, if it still has the same channels.
        let has_same_channels = format.channel_bits() == image.format.channel_bits();
        image.format = if has_same_channels { format.swizzled(image.format.swizzle()) } else { format };
        require(self.size[0] == image.levels[0].size[0] as usize)?;
        let levels = image.levels.get(self.first_level as usize..=self.last_level as usize);
        image.levels = levels.filter(|levels| !levels.is_empty()).ok_or(Error::InvalidValue)?.to_vec();
        if !image.layered {
            return require(self.first_layer == 0 && self.last_layer == 0);
        }
        require(self.first_layer <= self.last_layer && self.last_layer < image.levels[0].size[2])?;
        for level in &mut image.levels {
            level.address += level.slice_pitch * u64::from(self.first_layer);
            level.size[2] = self.last_layer - self.first_layer + 1;
        }
        Ok(())
    }
}

impl Sampling {
    /// Narrow integers are read as fractions, unless the flags say otherwise.
    fn promote(&self, mut format: Format) -> Format {
        if self.flags & READ_AS_INTEGER == 0 && format.channel_bits() < 32 {
            format.number = match format.number {
                Number::Unsigned | Number::Unorm if self.flags & SRGB != 0 && format.channel_bits() == 8 => {
                    Number::Srgb
                }
                Number::Unsigned => Number::Unorm,
                Number::Signed => Number::Snorm,
                number => number,
            };
        }
        format
    }

    fn sampler(&self, kind: u32) -> Result<Sampler> {
        require(self.address_modes.iter().all(|&mode| mode < 4) && self.filter < 2 && self.level_filter < 2)?;
        let normalized = self.flags & NORMALIZED != 0 || kind == MIPMAPPED;
        let wrap = |mode| match mode {
            0 if normalized => Wrap::Repeat,
            2 if normalized => Wrap::Mirror,
            3 => Wrap::Border,
            _ => Wrap::Clamp,
        };
        Ok(Sampler {
            wrap: self.address_modes.map(wrap),
            linear: self.filter == 1 && kind != LINEAR,
            linear_when_minifying: (self.filter == 1) != (self.flags & MINIFIES_OTHERWISE != 0) && kind != LINEAR,
            linear_between_levels: self.level_filter == 1 && kind == MIPMAPPED,
            normalized,
            seamless: self.flags & SEAMLESS != 0,
            clamps_fetches: kind != LINEAR,
            level_bias: self.level_bias,
            min_level: self.min_level,
            max_level: self.max_level,
            border: self.border,
        })
    }
}

/// It does not wait for kernels. One that has yet to start gets a fault.
fn destroy(object: u64, is_texture: bool) -> Status {
    call(|| {
        let (context, handle) = (Context::of(current::get())?, u32::try_from(object).map_err(|_| Error::InvalidValue)?);
        let images = &context.engine.memory.map.images;
        require(handle == 0 || images.get(handle).is_some_and(|image| image.sampler.is_some() == is_texture))?;
        images.remove(handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuTexObjectCreate(
    object: Out<u64>,
    resource: Option<&Resource>,
    sampling: Option<&Sampling>,
    view: Option<&View>,
) -> Status {
    produce(object, || {
        let (context, (resource, sampling)) = (Context::current()?, resource.zip(sampling).ok_or(Error::InvalidValue)?);
        let mut image = resource.image(&context)?;
        if let Some(view) = view {
            require(matches!(resource.kind, ARRAY | MIPMAPPED))?;
            view.apply(&mut image)?;
        }
        let (format, sampler) = (sampling.promote(image.format), sampling.sampler(resource.kind)?);
        let blends = sampler.linear || sampler.linear_when_minifying || sampler.linear_between_levels;
        require(!(blends && format.is_integer()))?;
        Ok(context.engine.memory.map.images.insert(Image { format, sampler: Some(sampler), ..image }).into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuTexObjectDestroy(object: u64) -> Status {
    destroy(object, true)
}

#[unsafe(no_mangle)]
extern "C" fn cuSurfObjectCreate(object: Out<u64>, resource: Option<&Resource>) -> Status {
    produce(object, || {
        let resource = resource.filter(|resource| resource.kind == ARRAY).ok_or(Error::InvalidValue)?;
        let (context, array) = (Context::current()?, Handle(resource.start).get::<Array>()?);
        require(array.descriptor.allows_surfaces() && array.format.compression().is_none())?;
        Ok(context.engine.memory.map.images.insert(whole(&array)).into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuSurfObjectDestroy(object: u64) -> Status {
    destroy(object, false)
}
