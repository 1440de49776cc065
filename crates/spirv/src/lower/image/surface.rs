//! `suld`, `sust` and `sured`. The `arguments` of each are those after the handle.

use cuvee_ptx::ir::{Comparison, Outside, SurfaceAccess, SurfaceReduction};
use cuvee_ssa::{Builder, ImageFault, TexelAccess, TexelNumber, Trap, Value, Values, Width};

use super::bytes::Channels;
use super::handle::Handle;
use crate::images::{PLACE_BITS, ViewEntry};

const LAYER: usize = 0;
const COORDINATES: usize = 1;
const ELEMENTS: usize = 4;

/// Of an access that is not formatted. It is a power of two.
pub fn bytes(access: SurfaceAccess) -> u32 {
    u32::from(access.element_bytes) * u32::from(access.elements)
}

pub fn load(handle: &Handle<'_, '_>, access: SurfaceAccess, arguments: &[Value]) -> Values {
    let (b, count) = (handle.b, bytes(access));
    let zeros = || Values::from_elem(b.word(0), count.div_ceil(4) as usize);
    let (is_inside, at) = locate(handle, access, arguments);
    let read = || {
        for_each_texel(handle, &at, count, &zeros(), |texel, position, words| {
            let components = handle.access(TexelAccess::Read, TexelNumber::Float, texel);
            Channels::new(handle).add_to_words(&components, position, count, words)
        })
    };
    let words = b.branch(is_inside, read, zeros);
    let bits = 8 * u32::from(access.element_bytes);
    let element = |index: u32| match (index * bits / 32) as usize {
        word if bits == 64 => b.join(words[word], words[word + 1]),
        word => b.field(words[word], index * bits % 32, bits, false),
    };
    (0..access.elements.into()).map(element).collect()
}

pub fn store(handle: &Handle<'_, '_>, access: SurfaceAccess, arguments: &[Value]) -> Values {
    let (b, elements) = (handle.b, &arguments[ELEMENTS..]);
    let (is_inside, at) = locate(handle, access, arguments);
    b.when(is_inside, || {
        if access.formatted {
            return store_components(handle, &at, elements);
        }
        let words: Vec<_> = match 8 * u32::from(access.element_bytes) {
            64 => elements.iter().flat_map(|&element| b.halves(element)).collect(),
            bits => elements.chunks(32 / bits as usize).map(|parts| b.pack(parts, bits)).collect(),
        };
        for_each_texel(handle, &at, bytes(access), &[], |texel, position, _| {
            let components = Channels::new(handle).components_in(&words, position);
            handle.access(TexelAccess::Write, TexelNumber::Float, &[texel, &components].concat())
        });
    });
    Values::new()
}

fn store_components(handle: &Handle<'_, '_>, at: &[Value], elements: &[Value]) {
    let given: [_; 4] = std::array::from_fn(|index| elements.get(index).copied().unwrap_or_else(|| handle.b.word(0)));
    let write = |number, components: &[Value]| handle.access_as(TexelAccess::Write, number, &[at, components].concat());
    // The GPUs that need no types saturate by themselves, which Vulkan does not promise.
    match handle.is_untyped {
        true => write(TexelNumber::Float, &given),
        false => handle.for_its_number(|number| write(number, &Channels::new(handle).saturated(given, number))),
    };
}

pub fn reduce(handle: &Handle<'_, '_>, op: SurfaceReduction, access: SurfaceAccess, arguments: &[Value]) -> Values {
    let b = handle.b;
    let (is_inside, mut at) = locate(handle, access, arguments);
    if !access.formatted {
        at[0] = b.shr(at[0], 2, false);
    }
    at.push(arguments[ELEMENTS]);
    let update = |number| {
        let signed = number == TexelNumber::Signed;
        let op = match op {
            SurfaceReduction::Min { .. } if access.formatted => SurfaceReduction::Min { signed },
            SurfaceReduction::Max { .. } if access.formatted => SurfaceReduction::Max { signed },
            op => op,
        };
        handle.access_as(TexelAccess::Reduce(op), number, &at)
    };
    // An atomic names its image's format, on every device.
    b.branch(is_inside, || handle.for_its_sign(update), Values::new)
}

/// Whether the access takes place, and its coordinates with the layer last. The first counts what the instruction's does.
fn locate(handle: &Handle<'_, '_>, access: SurfaceAccess, arguments: &[Value]) -> (Value, Values) {
    let (b, geometry) = (handle.b, handle.geometry);
    let axes = usize::from(geometry.axes);
    let mut at = Values::from_slice(&arguments[COORDINATES..][..axes]);
    let mut limits: Values = (0..axes as u32).map(|axis| handle.word(ViewEntry::SIZE + axis)).collect();
    if geometry.layered {
        // The layer has no sign.
        at.push(b.umin(arguments[LAYER], i32::MAX as u64));
        limits.push(handle.word(ViewEntry::SIZE + 2));
    }
    // Along a row, places are counted in accesses.
    let unit = if access.formatted { 1 } else { bytes(access) };
    let unit_log = u64::from(unit.ilog2());
    if unit > 1 {
        let is_misaligned = b.compare(b.and(at[0], u64::from(unit - 1)), Comparison::Ne, 0);
        b.trap_if(is_misaligned, Trap::Image(ImageFault::Misaligned(unit as u8)), b.resize(at[0], Width::B64, true));
    }
    if !access.formatted {
        limits[0] = b.shr(b.shl(limits[0], handle.word(ViewEntry::TEXEL_LOG)), unit_log, false);
    }
    let mut places = at.clone();
    places[0] = b.shr(at[0], unit_log, true);

    let always = b.constant(Width::Pred, 1);
    if access.outside == Outside::Clamp {
        let clamp = |(&place, &limit)| b.smax(b.smin(place, b.sub(limit, 1)), 0);
        let mut nearest: Values = places.iter().zip(&limits).map(clamp).collect();
        nearest[0] = b.shl(nearest[0], unit_log);
        // A row may be shorter than the access.
        return (if unit > 1 { b.compare(limits[0], Comparison::Ne, 0) } else { always }, nearest);
    }
    let fits = places.iter().zip(&limits).map(|(&place, &limit)| b.compare(place, Comparison::Lt, limit));
    let is_inside = fits.fold(always, |all, fits| b.and(fits, all));
    if access.outside == Outside::Zero {
        return (is_inside, at);
    }
    b.when(b.not(is_inside), || {
        let row = if axes > 1 { at[1] } else { b.word(0) };
        let slice = if geometry.layered || axes == 3 { at[at.len() - 1] } else { b.word(0) };
        let fault = ImageFault::Outside { formatted: access.formatted };
        b.trap_if(always, Trap::Image(fault), packed_place(b, [at[0], row, slice]));
    });
    (always, at)
}

fn packed_place(b: &Builder<'_>, place: [Value; 3]) -> Value {
    place.into_iter().zip(PLACE_BITS).rev().fold(b.constant(Width::B64, 0), |packed, (value, bits)| {
        let most = (1u64 << (bits - 1)) - 1;
        let saturated = b.smax(b.smin(value, most), !most);
        b.or(b.shl(packed, u64::from(bits)), b.resize(b.field(saturated, 0, bits, false), Width::B64, false))
    })
}

/// Runs `visit` for each texel that holds some of the `count` bytes from `at`, which is usually one. It takes the texel's
/// coordinates, the bit of the access at which the texel starts, which may be negative, and the state so far.
fn for_each_texel(
    handle: &Handle<'_, '_>,
    at: &[Value],
    count: u32,
    state: &[Value],
    visit: impl Fn(&[Value], Value, &[Value]) -> Values,
) -> Values {
    let (b, texel_log) = (handle.b, handle.word(ViewEntry::TEXEL_LOG));
    let position = |x| b.shl(b.sub(b.shl(x, texel_log), at[0]), 3);
    let visit = |x, state: &[Value]| visit(&[&[x], &at[1..]].concat(), position(x), state);
    let first = b.shr(at[0], texel_log, false);
    if count == 1 {
        return visit(first, state);
    }
    let mut last = b.repeat(&[state, &[first]].concat(), |before| {
        let x = before[state.len()];
        let (mut after, next) = (visit(x, &before[..state.len()]), b.add(x, 1));
        after.push(next);
        (b.compare(position(next), Comparison::Lt, u64::from(8 * count)), after)
    });
    last.pop();
    last
}
