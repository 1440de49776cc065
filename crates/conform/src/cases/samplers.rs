//! The rarer ways of sampling, some of which Vulkan does not let a shader ask for.

use vk::{DescriptorType as Descriptor, Filter, ImageViewType as Kind, SamplerAddressMode as Mode};

use super::prelude::*;
use crate::support::picture::{Picture, Plan};
use crate::support::probe::*;
use crate::support::texels::Format;

pub const CASES: &[Case] = &[
    case!(gradients_work_in_layers, Plain, "`tex.grad` chooses the level of layers too."),
    // NVIDIA's compiler gives these kernels a stack, which their PTX does not show.
    case!(gradients_work_in_volumes_and_cubes, Cuda, "`tex.grad` chooses the level of volumes and cubes too."),
    case!(layers_and_cubes_are_gathered, Plain, "`tld4` takes its four texels from a layer or from a face."),
    case!(offsets_may_be_computed, Plain, "Each thread may have a texel offset of its own, at any level."),
    case!(
        unnormalized_sampler_serves_all,
        Plain,
        "It takes offsets, gathers, layers and planes, exactly at texels' edges."
    ),
    case!(unnormalized_sampler_takes_the_first_level, Layer, "It does so on a view that has several."),
    case!(
        sampler_is_queried,
        Checked,
        "`txq` gives a sampler's filter, its address modes and its kind of coordinates."
    ),
];

fn counting_texels(mode: Mode) -> vk::SamplerCreateInfo<'static> {
    sampler(Filter::NEAREST, mode).unnormalized_coordinates(true).max_lod(0.0)
}

/// A picture of 16 texels a side, and a texture of it with no filter.
fn pyramid(prober: &Prober<'_>, kind: Kind) -> Result<(Picture, Handle)> {
    let size = match kind {
        Kind::TYPE_1D_ARRAY => [16, 1, 3],
        Kind::TYPE_3D => [16; 3],
        Kind::CUBE => [16, 16, 6],
        _ => [16, 16, 12],
    };
    let picture = Picture::new(prober, Plan::new(Format::RGBA8, kind, size).mipmapped())?;
    let texture = prober.texture(&picture, &nearest())?;
    Ok((picture, texture))
}

/// The probe for a point of a level, in texels. In a cube it is on the face +Z, whose s and t are x and -y.
fn probe_in(kind: Kind, size: [u32; 3], at: [f64; 3]) -> Probe {
    let [x, y, z] = std::array::from_fn(|axis| at[axis] / f64::from(size[axis]));
    match kind {
        Kind::CUBE | Kind::CUBE_ARRAY => Probe::point(at[2] as u32 / 6, [2.0 * x - 1.0, 1.0 - 2.0 * y, 1.0], 0.0),
        _ => Probe::point(at[2] as u32, [x, y, z], 0.0),
    }
}

fn is_probed(kind: Kind, [.., slice]: [u32; 3]) -> bool {
    !matches!(kind, Kind::CUBE | Kind::CUBE_ARRAY) || slice % 6 == 4
}

fn gradients_work_in_layers(cx: &Context) -> Result<()> {
    expect_gradients(cx, [Kind::TYPE_1D_ARRAY, Kind::TYPE_2D_ARRAY])
}

fn gradients_work_in_volumes_and_cubes(cx: &Context) -> Result<()> {
    expect_gradients(cx, [Kind::TYPE_3D, Kind::CUBE])
}

fn expect_gradients(cx: &Context, kinds: [Kind; 2]) -> Result<()> {
    let mut prober = Prober::new(cx)?;
    let ptx = |kind| match kind {
        Kind::TYPE_1D_ARRAY => ("a1d", "{layer, x}", "{d0}, {d1}"),
        Kind::TYPE_2D_ARRAY => ("a2d", "{layer, x, y, y}", "{d1, d1}, {d1, d0}"),
        Kind::TYPE_3D => ("3d", "{x, y, z, z}", "{d1, d1, d0, d1}, {d1, d1, d1, d1}"),
        _ => ("cube", "{x, y, z, z}", "{d0, d1, d1, d1}, {d1, d1, d1, d1}"),
    };
    for_each(cx, kinds, |&kind| {
        let (shape, at, gradients) = ptx(kind);
        prober.write_kernel(&format!("tex.grad.{shape}.v4.f32.f32 {{d0, d1, d2, d3}}, [h, {at}], {gradients};"))?;
        let (picture, texture) = pyramid(&prober, kind)?;
        let mut expected = Vec::new();
        for level in &picture.levels[..3] {
            // A face is two units wide.
            let step = if kind == Kind::CUBE { 2.0 } else { 1.0 } / level.size[0] as f32;
            let probe = |at: [u32; 3]| probe_in(kind, level.size, at.map(|it| f64::from(it) + 0.5));
            let places = level.places().filter(|&at| is_probed(kind, at));
            expected.extend(places.map(|at| (probe(at).with([step.to_bits(), 0, 0, 0]), level.colour(at))));
        }
        prober.expect(Op::Written, &texture, &Format::RGBA8, &expected, EXACT)
    })
}

fn layers_and_cubes_are_gathered(cx: &Context) -> Result<()> {
    let mut prober = Prober::new(cx)?;
    for_each(cx, [Kind::TYPE_2D_ARRAY, Kind::CUBE, Kind::CUBE_ARRAY], |&kind| {
        let (shape, at) = match kind {
            Kind::TYPE_2D_ARRAY => ("a2d", "{layer, x, y, y}"),
            Kind::CUBE => ("cube", "{x, y, z, z}"),
            _ => ("acube", "{layer, x, y, z}"),
        };
        prober.write_kernel(&format!("tld4.b.{shape}.v4.f32.f32 {{d0, d1, d2, d3}}, [h, {at}];"))?;
        let (picture, texture) = pyramid(&prober, kind)?;
        let level = &picture.levels[0];
        let expect = |[x, y, z]: [u32; 3]| {
            let texels =
                [[0, 1], [1, 1], [1, 0], [0, 0]].map(|[right, down]| level.colour([x + right, y + down, z])[2]);
            (probe_in(kind, level.size, [x + 1, y + 1, z].map(f64::from)), texels)
        };
        let places = level.places().filter(|&at| at[0] < 15 && at[1] < 15 && is_probed(kind, at));
        prober.expect(Op::Written, &texture, &Format::RGBA8, &places.map(expect).collect::<Vec<_>>(), EXACT)
    })
}

fn offsets_may_be_computed(cx: &Context) -> Result<()> {
    let mut prober = Prober::new(cx)?;
    let picture = Picture::new(&prober, Plan::new(Format::RGBA8, Kind::TYPE_2D, [64, 32, 1]).mipmapped())?;
    let (texture, mut rng) =
        (prober.texture(&picture, &sampler(Filter::NEAREST, Mode::REPEAT))?, fastrand::Rng::with_seed(5));
    let forms = [
        ("tex.level.2d.v4.f32.f32 {d0, d1, d2, d3}, [h, {x, y}], level, {d0, d1};", 3, Mode::REPEAT),
        ("tex.level.2d.v4.f32.s32 {d0, d1, d2, d3}, [h, {x, y}], level, {d0, d1};", 3, Mode::CLAMP_TO_EDGE),
        ("tld4.r.2d.v4.f32.f32 {d0, d1, d2, d3}, [h, {x, y}], {d0, d1};", 1, Mode::REPEAT),
    ];
    forms.into_iter().try_for_each(|(ptx, levels, mode)| {
        prober.write_kernel(ptx)?;
        let expect = |index: u32| {
            let (number, offset) = (index % levels, [rng.i32(-8..8), rng.i32(-8..8)]);
            let level = &picture.levels[number as usize];
            let [x, y] = [0, 1].map(|axis| rng.u32(..level.size[axis]));
            let texel = |right: i32, down: i32| {
                level.wrapped(mode, [x as i32 + offset[0] + right, y as i32 + offset[1] + down, 0].map(i64::from))
            };
            let near = [
                (f64::from(x) + 0.75) / f64::from(level.size[0]),
                (f64::from(y) + 0.75) / f64::from(level.size[1]),
                0.0,
            ];
            let probe = match ptx.contains(".s32") {
                true => Probe { level: number, ..Probe::at([x, y, 0]) },
                false => Probe::point(0, near, number.into()),
            };
            let gathered = || [[0, 1], [1, 1], [1, 0], [0, 0]].map(|[right, down]| texel(right, down)[0]);
            let colour = if ptx.starts_with("tld4") { gathered() } else { texel(0, 0) };
            (probe.with([offset[0] as u32, offset[1] as u32, 0, 0]), colour)
        };
        let expected: Vec<_> = (0..300).map(expect).collect();
        prober.expect(Op::Written, &texture, &Format::RGBA8, &expected, EXACT).context(ptx)
    })
}

fn unnormalized_sampler_serves_all(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let forms = [
        (Op::SampleBase, Kind::TYPE_2D, [41, 23, 1]),
        (Op::Offset, Kind::TYPE_2D, [41, 23, 1]),
        (Op::GatherGreen, Kind::TYPE_2D, [41, 23, 1]),
        (Op::Gradient, Kind::TYPE_2D, [41, 23, 1]),
        (Op::Sample, Kind::TYPE_2D_ARRAY, [47, 7, 3]),
        (Op::Sample, Kind::TYPE_3D, [55, 7, 5]),
    ];
    for_each(cx, forms, |&(op, kind, size)| {
        let picture = Picture::new(&prober, Plan::new(Format::RGBA8, kind, size))?;
        let texel = |at: [u32; 3], [right, down]: [i64; 2]| {
            let [x, y, z] = at.map(i64::from);
            picture.levels[0].wrapped(Mode::CLAMP_TO_EDGE, [x + right, y + down, z])
        };
        // Each point is the least that chooses its texels.
        let expect = |at: [u32; 3]| {
            let point = |inset: f64| Probe::point(at[2], at.map(|it| f64::from(it) + inset), 0.0);
            match op {
                Op::Offset => (point(0.0), texel(at, [3, -2])),
                Op::GatherGreen => (point(0.5), [[0, 1], [1, 1], [1, 0], [0, 0]].map(|step| texel(at, step)[1])),
                _ => (point(0.0), texel(at, [0, 0])),
            }
        };
        let expected: Vec<_> = picture.levels[0].places().map(expect).collect();
        prober.expect(
            op,
            &prober.texture(&picture, &counting_texels(Mode::CLAMP_TO_EDGE))?,
            &Format::RGBA8,
            &expected,
            EXACT,
        )
    })
}

fn unnormalized_sampler_takes_the_first_level(cx: &Context) -> Result<()> {
    require(!cx.has_drivers_handles(), "the driver's own handles do not promise it")?;
    let prober = Prober::new(cx)?;
    let picture = Picture::new(&prober, Plan::plane(Format::RGBA8).mipmapped())?;
    let (mut view, level) = (picture.whole(), &picture.levels[1]);
    view.subresource_range.base_mip_level = 1;
    let texture =
        prober.handle(&view, Descriptor::COMBINED_IMAGE_SAMPLER, Some(&counting_texels(Mode::CLAMP_TO_BORDER)))?;
    let expect = |at: [u32; 3]| (Probe::point(0, at.map(|it| f64::from(it) + 0.5), 0.0), level.colour(at));
    prober.expect(Op::SampleBase, &texture, &Format::RGBA8, &level.places().map(expect).collect::<Vec<_>>(), EXACT)
}

fn sampler_is_queried(cx: &Context) -> Result<()> {
    let mut prober = Prober::new(cx)?;
    prober.write_kernel(
        "txq.normalized_coords.b32 d0, [h]; txq.filter_mode.b32 d1, [h]; txq.addr_mode_0.b32 d2, [h];
         txq.addr_mode_1.b32 d3, [h];",
    )?;
    let picture = Picture::new(&prober, Plan::plane(Format::RGBA8))?;
    // PTX lists the modes as wrap, mirror, OpenGL's clamp, edge and border.
    let samplers = [
        (sampler(Filter::LINEAR, Mode::REPEAT).address_mode_v(Mode::MIRRORED_REPEAT), [1, 1, 0, 1]),
        (counting_texels(Mode::CLAMP_TO_EDGE).address_mode_v(Mode::CLAMP_TO_BORDER), [0, 0, 3, 4]),
    ];
    samplers.into_iter().try_for_each(|(sampler, expected)| {
        let found = prober.probe(Op::Written, &prober.texture(&picture, &sampler)?, &[Probe::default()])?;
        expect_eq("the answers", found[0], expected)
    })
}
