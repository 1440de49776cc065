//! `suld.b`, `sust.b` and `sured` work on a surface's bytes, whatever its format says that they mean.

use vk::{ImageUsageFlags as Uses, ImageViewType as Kind};

use super::prelude::*;
use crate::support::picture::{Picture, Plan};
use crate::support::probe::*;
use crate::support::texels::{Format, Level, Number};

pub const CASES: &[Case] = &[
    case!(every_size_is_loaded, Plain, "A load may take a part of a texel or several, in each usual format."),
    case!(whole_texels_are_stored, Plain, "A store of one texel or several keeps its bits, in each usual format."),
    case!(elements_are_in_order, Plain, "Vectors of 8, 16 and 64 bits lie lowest first."),
    case!(
        every_reduction_works,
        Plain,
        "Each operation of `sured.b`, with or without a sign, on either kind of integer."
    ),
    case!(formatted_integers_saturate, Layer, "`sust.p` stores the nearest integer that a channel can hold."),
    case!(formatted_reductions_take_the_sign, Checked, "`sured.p` counts texels, and compares as the format does."),
    case!(stores_are_seen_after_a_barrier, Checked, "A thread loads what another of its block has stored."),
    case!(cube_is_six_layers, Layer, "A surface of a cube view has its faces as layers."),
];

/// For each size of access, its type, its registers, and what moves the data into those and out again.
const SIZES: [(usize, &str, &str, &str, &str); 5] = [
    (1, "b8", "{s0}", "cvt.u16.u32 s0, d0;", "cvt.u32.u8 d0, s0;"),
    (2, "b16", "{s0}", "cvt.u16.u32 s0, d0;", "cvt.u32.u16 d0, s0;"),
    (4, "b32", "{d0}", "", ""),
    (8, "v2.b32", "{d0, d1}", "", ""),
    (16, "v4.b32", "{d0, d1, d2, d3}", "", ""),
];

fn formats() -> impl Iterator<Item = Format> {
    let reversed = Format { vk: vk::Format::B8G8R8A8_UNORM, ..Format::RGBA8 };
    Format::usual().into_iter().filter(|it| it.number != Number::Srgb).chain([reversed])
}

/// Its rows hold a whole number of every size of access.
fn picture(prober: &Prober<'_>, format: Format) -> Result<Picture> {
    Picture::new(prober, Plan::new(format, Kind::TYPE_2D, [32, 3, 1]).with(Uses::STORAGE))
}

/// A probe for each `size` bytes of the level, which carries them.
fn pieces(level: &Level, size: usize) -> Vec<Probe> {
    let row = level.bytes.len() / level.size[1] as usize;
    let probe = |(index, bytes): (usize, &[u8])| {
        let mut data = [0u32; 4];
        bytemuck::bytes_of_mut(&mut data)[..size].copy_from_slice(bytes);
        Probe::at([(index * size % row) as u32, (index * size / row) as u32, 0]).with(data)
    };
    level.bytes.chunks(size).enumerate().map(probe).collect()
}

fn expect_loaded(prober: &Prober<'_>, format: Format, size: usize) -> Result<()> {
    let picture = picture(prober, format)?;
    let (blank, expected): (Vec<_>, Vec<_>) =
        pieces(&picture.levels[0], size).into_iter().map(|probe| (probe.with([0; 4]), probe.data)).unzip();
    expect_same("what was loaded", &prober.probe(Op::Written, &prober.surface(&picture.whole())?, &blank)?, &expected)
}

fn expect_stored(prober: &Prober<'_>, format: Format, size: usize) -> Result<()> {
    let picture = picture(prober, format)?;
    let new = Level::random(&format, picture.levels[0].size, &mut fastrand::Rng::with_seed(99));
    prober.probe(Op::Written, &prober.surface(&picture.whole())?, &pieces(&new, size))?;
    picture.expect(&[new])
}

fn every_size_is_loaded(cx: &Context) -> Result<()> {
    let mut prober = Prober::new(cx)?;
    SIZES.into_iter().try_for_each(|(size, ty, registers, _, after)| {
        prober.write_kernel(&format!("suld.b.2d.{ty}.zero {registers}, [h, {{x, y}}]; {after}"))?;
        for_each(cx, formats().map(|format| (format, size)), |&(format, size)| expect_loaded(&prober, format, size))
    })
}

fn whole_texels_are_stored(cx: &Context) -> Result<()> {
    let mut prober = Prober::new(cx)?;
    SIZES.into_iter().try_for_each(|(size, ty, registers, before, _)| {
        prober.write_kernel(&format!("{before} sust.b.2d.{ty}.zero [h, {{x, y}}], {registers};"))?;
        let forms = formats().filter(|format| format.bytes() <= size).map(|format| (format, size));
        for_each(cx, forms, |&(format, size)| expect_stored(&prober, format, size))
    })
}

fn elements_are_in_order(cx: &Context) -> Result<()> {
    let mut prober = Prober::new(cx)?;
    let bytes_in = "mov.b32 {s0, s2}, d0; shr.u16 s1, s0, 8; shr.u16 s3, s2, 8;";
    let bytes_out = "and.b16 s0, s0, 255; and.b16 s2, s2, 255; mad.lo.u16 s0, s1, 256, s0; mad.lo.u16 s2, s3, 256, s2;
                     mov.b32 d0, {s0, s2};";
    let (shorts_in, shorts_out) =
        ("mov.b32 {s0, s1}, d0; mov.b32 {s2, s3}, d1;", "mov.b32 d0, {s0, s1}; mov.b32 d1, {s2, s3};");
    let (wide_in, wide_out) =
        ("mov.b64 w0, {d0, d1}; mov.b64 w1, {d2, d3};", "mov.b64 {d0, d1}, w0; mov.b64 {d2, d3}, w1;");
    let vectors = [
        (4, "v4.b8", "{s0, s1, s2, s3}", bytes_in, bytes_out),
        (8, "v4.b16", "{s0, s1, s2, s3}", shorts_in, shorts_out),
        (16, "v2.b64", "{w0, w1}", wide_in, wide_out),
    ];
    vectors.into_iter().try_for_each(|(size, ty, registers, before, after)| {
        prober.write_kernel(&format!("suld.b.2d.{ty}.clamp {registers}, [h, {{x, y}}]; {after}"))?;
        expect_loaded(&prober, Format::RGBA8, size).context(ty)?;
        prober.write_kernel(&format!("{before} sust.b.2d.{ty}.clamp [h, {{x, y}}], {registers};"))?;
        expect_stored(&prober, Format::RGBA8, size).context(ty)
    })
}

fn every_reduction_works(cx: &Context) -> Result<()> {
    type Reduce = fn(u32, u32) -> u32;
    let reductions: [(&str, &str, Reduce); 7] = [
        ("add", "u32", u32::wrapping_add),
        ("min", "u32", u32::min),
        ("max", "u32", u32::max),
        ("min", "s32", |old, new| (old as i32).min(new as i32) as u32),
        ("max", "s32", |old, new| (old as i32).max(new as i32) as u32),
        ("and", "b32", |old, new| old & new),
        ("or", "b32", |old, new| old | new),
    ];
    let mut prober = Prober::new(cx)?;
    reductions.into_iter().try_for_each(|(name, ty, reduce)| {
        prober.write_kernel(&format!("sured.b.{name}.3d.{ty}.zero [h, {{x, y, z, z}}], d0;"))?;
        let formats = [Format::WORD, Format::new(vk::Format::R32_SINT, Number::Sint, &[32])];
        for_each(cx, formats.map(|format| (format, name, ty)), |&(format, ..)| {
            let picture = Picture::new(&prober, Plan::new(format, Kind::TYPE_3D, [5, 3, 2]).with(Uses::STORAGE))?;
            let (mut level, mut rng) = (picture.levels[0].clone(), fastrand::Rng::with_seed(4));
            let offer = |[x, y, z]: [u32; 3]| {
                let (start, operand) = (level.index([x, y, z]), rng.u32(..));
                let word = &mut level.bytes.as_chunks_mut().0[start];
                *word = reduce(u32::from_le_bytes(*word), operand).to_le_bytes();
                Probe::at([4 * x, y, z]).with([operand, 0, 0, 0])
            };
            let probes: Vec<_> = (0..3).flat_map(|_| picture.levels[0].places()).map(offer).collect();
            prober.probe(Op::Written, &prober.surface(&picture.whole())?, &probes)?;
            picture.expect(&[level])
        })
    })
}

fn formatted_reductions_take_the_sign(cx: &Context) -> Result<()> {
    let mut prober = Prober::new(cx)?;
    prober.write_kernel("sured.p.max.2d.b32.trap [h, {x, y}], d0;")?;
    for_each(cx, [Format::WORD, Format::new(vk::Format::R32_SINT, Number::Sint, &[32])], |&format| {
        let picture = picture(&prober, format)?;
        let (old, new) =
            (&picture.levels[0], Level::random(&format, picture.plan.size, &mut fastrand::Rng::with_seed(9)));
        let probes: Vec<_> = new.places().map(|at| Probe::at(at).with([format.word(new.colour(at)[0]); 4])).collect();
        prober.probe(Op::Written, &prober.surface(&picture.whole())?, &probes)?;
        let larger = old.places().flat_map(|at| format.word(old.colour(at)[0].max(new.colour(at)[0])).to_le_bytes());
        picture.expect(&[Level::new(old.size, larger.collect(), |_| [0.0; 4])])
    })
}

fn stores_are_seen_after_a_barrier(cx: &Context) -> Result<()> {
    let mut prober = Prober::new(cx)?;
    prober.write_kernel(
        "sust.b.2d.b32.trap [h, {x, y}], {d0}; bar.sync 0; xor.b32 y, y, 1; suld.b.2d.b32.trap {d0}, [h, {x, y}];",
    )?;
    let picture = picture(&prober, Format::RGBA8)?;
    let probes: Vec<_> =
        (0..64).map(|index| Probe::at([index % 32 * 4, index / 32, 0]).with([index, 0, 0, 0])).collect();
    let expected: Vec<_> = (0..64).map(|index| [index ^ 32, 0, 0, 0]).collect();
    expect_same("what was loaded", &prober.probe(Op::Written, &prober.surface(&picture.whole())?, &probes)?, &expected)
}

fn formatted_integers_saturate(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let stores = [
        (Format::new(vk::Format::R8G8B8A8_UINT, Number::Uint, &[8; 4]), [255, 255, 100, 255]),
        (Format::new(vk::Format::R8G8B8A8_SINT, Number::Sint, &[8; 4]), [127, 0x80, 100, 0xfb]),
    ];
    for_each(cx, stores, |&(format, bytes)| {
        let picture = Picture::new(&prober, Plan::new(format, Kind::TYPE_2D, [1; 3]).with(Uses::STORAGE))?;
        let probe = Probe::default().with([300, -300, 100, -5].map(i32::cast_unsigned));
        prober.probe(Op::StoreFormatted, &prober.surface(&picture.whole())?, &[probe])?;
        let mut levels = picture.levels.clone();
        levels[0].bytes = bytes.into();
        picture.expect(&levels)
    })
}

fn cube_is_six_layers(cx: &Context) -> Result<()> {
    require(!cx.has_drivers_handles(), "the driver's own handles do not promise it")?;
    let prober = Prober::new(cx)?;
    let picture = Picture::new(&prober, Plan::new(Format::WORD, Kind::CUBE, [4, 4, 6]).with(Uses::STORAGE))?;
    let (surface, level) =
        (Handle { kind: Kind::TYPE_2D_ARRAY, ..prober.surface(&picture.whole())? }, &picture.levels[0]);
    let probes: Vec<_> = level.places().map(|[x, y, face]| Probe::at([4 * x, y, face])).collect();
    let expected: Vec<_> = level.places().map(|at| [level.colour(at)[0] as u32, 0, 0, 0]).collect();
    expect_same("what was loaded", &prober.probe(Op::Load, &surface, &probes)?, &expected)
}
