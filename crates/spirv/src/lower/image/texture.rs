//! `tex`, `tld4`, `txq` and `suq`. The `arguments` of each are those after the handle.

use cuvee_ptx::Type;
use cuvee_ptx::ir::{Comparison, Geometry, ImageForm, ImageOp, ImageQuery, Rounding};
use cuvee_ssa::{Builder, Float, Function, TexelAccess, TexelNumber, Unary, Value, Values, Width};

use super::handle::Handle;
use crate::images::{SamplerEntry, Traits, VIEW_BITS, ViewEntry};

const LAYER: usize = 0;
const COORDINATES: usize = 1;
const OFFSET: usize = 4;
/// The level, or the derivatives along x.
const DETAIL: usize = 7;
const ALONG_Y: usize = 10;

/// The texel offset along each axis, or nothing if all are 0.
pub fn offset<'a>(function: &Function, geometry: Geometry, arguments: &'a [Value]) -> &'a [Value] {
    let offset = &arguments[OFFSET..][..geometry.axes.into()];
    if offset.iter().all(|&value| function.as_constant(value) == Some(0)) { &[] } else { offset }
}

pub fn sample(handle: &Handle<'_, '_>, op: ImageOp, form: ImageForm, arguments: &[Value]) -> Values {
    let (b, geometry) = (handle.b, form.geometry);
    let offset = offset(&b.function(), geometry, arguments);
    // Vulkan allows few instructions and views to a sampler whose coordinates count texels. The rest take its normalised
    // twin, and scale their coordinates. A direction has no scale.
    let mut takes_twin = counts_texels(handle);
    if op == ImageOp::Sample && geometry.axes < 3 && !geometry.layered && offset.is_empty() {
        takes_twin = b.and(takes_twin, b.not(handle.has(Traits::COUNTS_TEXELS)));
    }
    let number = |value| b.number(Width::B32, value);
    let scaled = |(axis, value): (u32, Value)| {
        let scale = b.select(takes_twin, handle.word(ViewEntry::SCALE + axis), number(1.0));
        if geometry.cube { value } else { b.float(Float::Mul, &[value, scale]) }
    };
    let along_axes = |first: usize| (0..).zip(arguments[first..][..geometry.axes.into()].iter().copied());
    // Scaling and the hardware's fixed point can take a point at an edge across it. So where only the choice of texels
    // counts, the point moves to the middle of all that choose the same.
    let floor = |value| b.float(Float::Round(Rounding::Down), &[value]);
    let add = |value, step| b.float(Float::Add, &[value, number(step)]);
    let centred = |(axis, value): (u32, Value)| match op {
        _ if geometry.cube => (axis, value),
        ImageOp::Gather(_) => (axis, b.select(takes_twin, add(floor(add(value, -0.5)), 1.0), value)),
        _ => {
            let is_nearest = b.compare(b.and(handle.sampler, 1 << SamplerEntry::LINEAR_SHIFT), Comparison::Eq, 0);
            (axis, b.select(b.and(takes_twin, is_nearest), add(floor(value), 0.5), value))
        }
    };
    let mut all = vec![b.select(takes_twin, b.shr(handle.sampler, u64::from(VIEW_BITS), false), handle.sampler_slot)];
    all.extend(along_axes(COORDINATES).map(centred).map(scaled));
    if geometry.layered {
        all.push(b.unary(Unary::IntegerToFloat { signed: false }, arguments[LAYER], Width::B32));
    }
    let access = match op {
        ImageOp::Gather(component) => TexelAccess::Gather(component),
        ImageOp::SampleByGradient => {
            all.extend(along_axes(DETAIL).chain(along_axes(ALONG_Y)).map(scaled));
            TexelAccess::SampleByGradient
        }
        _ => {
            all.push(arguments[DETAIL]);
            TexelAccess::Sample
        }
    };
    all.extend(offset.iter().map(|&value| kept_offset(b, value)));
    handle.access(access, likely_number(form.texel), &all)
}

/// Vulkan leaves a fetch beyond the edge undefined, where NVIDIA's driver clamps it.
pub fn fetch(handle: &Handle<'_, '_>, form: ImageForm, arguments: &[Value]) -> Values {
    let b = handle.b;
    let below = |value, count| b.umin(value, b.sub(count, 1));
    let level = if form.has_level { below(arguments[DETAIL], handle.word(ViewEntry::LEVELS)) } else { b.word(0) };
    let coordinate = |axis: usize| {
        // No image is so large that this limit matters, and with it the offset cannot wrap round.
        let at = b.smax(b.smin(arguments[COORDINATES + axis], 1 << 30), 3 << 30);
        let at = match b.as_constant(arguments[OFFSET + axis]) {
            Some(0) => arguments[COORDINATES + axis],
            _ => b.add(at, kept_offset(b, arguments[OFFSET + axis])),
        };
        below(b.smax(at, 0), extent(handle, axis as u32, level))
    };
    let mut all: Vec<_> = (0..form.geometry.axes.into()).map(coordinate).collect();
    if form.geometry.layered {
        all.push(below(arguments[LAYER], handle.word(ViewEntry::SIZE + 2)));
    }
    all.push(level);
    handle.access(TexelAccess::Fetch, likely_number(form.texel), &all)
}

pub fn query(handle: &Handle<'_, '_>, query: ImageQuery, level: Value) -> Value {
    let b = handle.b;
    let (zero, one) = (b.word(0), b.word(1));
    let at_level = |axis: u8| {
        let exists = b.compare(level, Comparison::Lt, handle.word(ViewEntry::LEVELS));
        b.select(exists, extent(handle, axis.into(), level), zero)
    };
    match query {
        ImageQuery::Extent(2) => b.select(handle.has(Traits::VOLUME), at_level(2), one),
        ImageQuery::Extent(axis) => at_level(axis),
        ImageQuery::Layers => {
            let is_layered = handle.has(Traits::LINES | Traits::PLANES | Traits::CUBES);
            b.select(is_layered, handle.word(ViewEntry::SIZE + 2), zero)
        }
        ImageQuery::Levels => handle.word(ViewEntry::LEVELS),
        ImageQuery::NormalizedCoordinates => {
            b.resize(b.and(handle.has(Traits::TEXTURE), b.not(counts_texels(handle))), Width::B32, false)
        }
        ImageQuery::FilterMode => b.field(handle.sampler, SamplerEntry::LINEAR_SHIFT, 1, false),
        ImageQuery::AddressMode(axis) => {
            let shift = SamplerEntry::MODES_SHIFT + u32::from(axis) * SamplerEntry::MODE_BITS;
            b.field(handle.sampler, shift, SamplerEntry::MODE_BITS, false)
        }
    }
}

fn extent(handle: &Handle<'_, '_>, axis: u32, level: Value) -> Value {
    let b = handle.b;
    b.umax(b.shr(handle.word(ViewEntry::SIZE + axis), level, false), 1)
}

fn counts_texels(handle: &Handle<'_, '_>) -> Value {
    handle.b.compare(handle.b.and(handle.sampler, 1 << SamplerEntry::COUNTS_TEXELS_SHIFT), Comparison::Ne, 0)
}

/// NVIDIA's hardware keeps four bits of an offset, and every Vulkan device takes that many.
fn kept_offset(b: &Builder<'_>, offset: Value) -> Value {
    match b.as_constant(offset) {
        Some(bits) => b.word(((bits as i32) << 28 >> 28) as u64),
        None => b.field(offset, 0, 4, true),
    }
}

fn likely_number(texel: Type) -> TexelNumber {
    match texel {
        Type::U32 => TexelNumber::Unsigned,
        Type::S32 => TexelNumber::Signed,
        _ => TexelNumber::Float,
    }
}
