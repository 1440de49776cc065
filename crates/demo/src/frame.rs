//! One frame's buffers and commands.

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use cuvee_client::{Buffer, Commands, Device, Function, Pipeline, Place, Shape, args};

use crate::bvh::Bvh;
use crate::mesh::Mesh;
use crate::reference::{Hit, Ray, Reference, check_compaction};
use crate::scene::still_life;

// These agree with trace.cu and frame.glsl.
const BLOCK: u32 = 128;
const RAYS_PER_THREAD: u32 = 8;
const PATH_BYTES: usize = 48;

/// Enough for a ray to bounce off the table and then pass through a full glass.
const BOUNCES: u32 = 8;

/// The CPU checks camera rays, and rays that start inside glass and wine.
const CHECKED_BOUNCES: [u32; 2] = [0, 2];
const CHECKED_RAYS: usize = 2000;

/// The least `maxComputeWorkGroupCount` that Vulkan allows, times the group's size.
const MAX_PIXELS: u64 = 65_535 * BLOCK as u64;

#[derive(Clone, Copy, Debug)]
pub struct Quality {
    pub width: u32,
    pub height: u32,
    /// Paths for each pixel.
    pub samples: u32,
}

impl Quality {
    pub const DEFAULT: Self = Self { width: 1200, height: 600, samples: 4 };
}

/// The geometry, which is the same for every device.
pub struct Scene {
    mesh: Mesh,
    bvh: Bvh,
}

impl Default for Scene {
    fn default() -> Self {
        let mesh = still_life();
        Self { bvh: Bvh::new(&mesh), mesh }
    }
}

impl Scene {
    pub fn triangles(&self) -> usize {
        self.mesh.triangles.len()
    }
}

/// `OtraceInput` of trace.cu, which is passed by value. The members that the kernel ignores are padding here.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct OtraceInput {
    num_rays: u32,
    any_hit: [u8; 4],
    rays: u64,
    results: u64,
    nodes: [u64; 4],
    _tris_abc: [u64; 3],
    tri_indices: u64,
    _tex_coords_and_normals: [u64; 2],
    tri_vert_index: u64,
    _materials_and_lights: [u64; 5],
    tris_count: u32,
    verts_count: u32,
    _tris: u64,
    verts: u64,
    _random_seed: u64,
}

const _: () = assert!(size_of::<OtraceInput>() == 184);

/// The push constants of frame.glsl.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Constants {
    rays: u64,
    next_rays: u64,
    hits: u64,
    survivors: u64,
    survivor_count: u64,
    paths: u64,
    film: u64,
    picture: u64,
    triangles: u64,
    positions: u64,
    normals: u64,
    width: u32,
    height: u32,
    sample_index: u32,
    sample_count: u32,
}

/// Copies of one bounce's buffers in the first sample, taken before the next bounce overwrites them.
struct Evidence {
    bounce: u32,
    rays: Buffer,
    hits: Buffer,
    survivors: Buffer,
}

pub struct Frame {
    quality: Quality,
    camera: Pipeline,
    trace: Function,
    compact: Function,
    shade: Pipeline,
    develop: Pipeline,
    nodes: Vec<Buffer>,
    order: Buffer,
    triangles: Buffer,
    positions: Buffer,
    normals: Buffer,
    /// Bounces read one and write the other, in turn.
    rays: [Buffer; 2],
    hits: Buffer,
    survivors: Buffer,
    /// For each sample: the number of camera rays, then the number of hits in each bounce.
    counts: Buffer,
    paths: Buffer,
    film: Buffer,
    picture: Buffer,
    evidence: Vec<Evidence>,
}

impl Frame {
    pub fn new(device: &Device, Scene { mesh, bvh }: &Scene, quality: Quality) -> Result<Self> {
        let pixels = u64::from(quality.width) * u64::from(quality.height);
        ensure!((1..=MAX_PIXELS).contains(&pixels), "a picture has from 1 to {MAX_PIXELS} pixels, not {pixels}");
        ensure!((1..=1024).contains(&quality.samples), "a pixel has from 1 to 1024 samples, not {}", quality.samples);
        let per_pixel = |bytes: usize| device.buffer(pixels * bytes as u64, Place::Device);
        // NVIDIA's driver reads PTX up to a NUL, whatever size it is told.
        let kernels = device.module(concat!(include_str!("../gpu/trace.ptx"), "\0").as_bytes())?;
        Ok(Self {
            quality,
            camera: device.compute_pipeline(include_bytes!("../gpu/camera.comp.spv"), &[])?,
            trace: kernels.function("trace")?,
            compact: kernels.function("compact")?,
            shade: device.compute_pipeline(include_bytes!("../gpu/shade.comp.spv"), &[])?,
            develop: device.compute_pipeline(include_bytes!("../gpu/develop.comp.spv"), &[])?,
            nodes: bvh.nodes.iter().map(|column| device.buffer_from(column, Place::Device)).collect::<Result<_>>()?,
            order: device.buffer_from(&bvh.order, Place::Device)?,
            triangles: device.buffer_from(&mesh.triangles, Place::Device)?,
            positions: device.buffer_from(&mesh.positions, Place::Device)?,
            normals: device.buffer_from(&mesh.normals, Place::Device)?,
            rays: [per_pixel(size_of::<Ray>())?, per_pixel(size_of::<Ray>())?],
            hits: per_pixel(size_of::<Hit>())?,
            survivors: per_pixel(size_of::<u32>())?,
            counts: device.buffer(count_offset(quality.samples, 0), Place::Device)?,
            paths: per_pixel(PATH_BYTES)?,
            film: per_pixel(size_of::<[f32; 4]>())?,
            picture: per_pixel(size_of::<[u8; 4]>())?,
            evidence: Vec::new(),
        })
    }

    /// Makes the frame keep what `check` needs.
    pub(crate) fn with_evidence(mut self, device: &Device) -> Result<Self> {
        let like = |buffer: &Buffer| device.buffer(buffer.size(), Place::Host);
        for bounce in CHECKED_BOUNCES {
            let (rays, hits, survivors) = (like(&self.rays[0])?, like(&self.hits)?, like(&self.survivors)?);
            self.evidence.push(Evidence { bounce, rays, hits, survivors });
        }
        Ok(self)
    }

    pub fn record(&self, commands: &Commands) {
        let groups = self.pixel_count().div_ceil(BLOCK);
        commands.fill(&self.counts, 0);
        commands.barrier();
        for sample in 0..self.quality.samples {
            commands.fill_range(&self.counts, count_offset(sample, 0), 4, self.pixel_count());
            dispatch(commands, &self.camera, &self.constants(sample, 0), groups);
            for bounce in 0..BOUNCES {
                self.record_bounce(commands, sample, bounce);
            }
            dispatch(commands, &self.develop, &self.constants(sample, 0), groups);
        }
    }

    fn record_bounce(&self, commands: &Commands, sample: u32, bounce: u32) {
        let constants = self.constants(sample, bounce);
        let live = self.counts.address() + count_offset(sample, bounce);
        let input = OtraceInput {
            num_rays: self.pixel_count(),
            rays: constants.rays,
            results: constants.hits,
            nodes: std::array::from_fn(|column| self.nodes[column].address()),
            tri_indices: self.order.address(),
            tri_vert_index: constants.triangles,
            tris_count: (self.order.size() / 4) as u32,
            verts_count: (self.positions.size() / 16) as u32,
            verts: constants.positions,
            ..OtraceInput::default()
        };
        // Only the device knows how many rays are left. Each stage loops over them, so the grid is just a guess.
        let blocks = (self.pixel_count() / (1 + 2 * bounce)).div_ceil(BLOCK).max(1);

        commands.launch(&self.trace, Shape::new(blocks, BLOCK), &args![input, live]);
        commands.barrier();
        let arguments = args![constants.hits, live, constants.survivors, constants.survivor_count];
        commands.launch(&self.compact, Shape::new(blocks.div_ceil(RAYS_PER_THREAD), BLOCK), &arguments);
        commands.barrier();

        if let Some(evidence) = self.evidence.iter().find(|evidence| (0, evidence.bounce) == (sample, bounce)) {
            commands.copy(self.rays_of(bounce), &evidence.rays);
            commands.copy(&self.hits, &evidence.hits);
            commands.copy(&self.survivors, &evidence.survivors);
        }
        dispatch(commands, &self.shade, &constants, blocks);
    }

    fn constants(&self, sample: u32, bounce: u32) -> Constants {
        Constants {
            rays: self.rays_of(bounce).address(),
            next_rays: self.rays_of(bounce + 1).address(),
            hits: self.hits.address(),
            survivors: self.survivors.address(),
            survivor_count: self.counts.address() + count_offset(sample, bounce + 1),
            paths: self.paths.address(),
            film: self.film.address(),
            picture: self.picture.address(),
            triangles: self.triangles.address(),
            positions: self.positions.address(),
            normals: self.normals.address(),
            width: self.quality.width,
            height: self.quality.height,
            sample_index: sample,
            sample_count: self.quality.samples,
        }
    }

    fn rays_of(&self, bounce: u32) -> &Buffer {
        &self.rays[bounce as usize % 2]
    }

    fn pixel_count(&self) -> u32 {
        self.quality.width * self.quality.height
    }

    /// The finished picture, as RGBA.
    pub fn pixels(&self) -> Result<Vec<[u8; 4]>> {
        self.picture.read()
    }

    pub fn rays_traced(&self) -> Result<u64> {
        let counts = self.counts.read::<u32>()?;
        let traced = counts.chunks(BOUNCES as usize + 1).flat_map(|sample| &sample[..BOUNCES as usize]);
        Ok(traced.map(|&count| u64::from(count)).sum())
    }

    /// Checks the whole compaction, and evenly spaced hits, of each kept bounce. Returns the number of rays checked.
    pub(crate) fn check(&self, scene: &Scene) -> Result<usize> {
        let (reference, counts) = (Reference::new(&scene.mesh), self.counts.read::<u32>()?);
        let mut checked = 0;
        for Evidence { bounce, rays, hits, survivors } in &self.evidence {
            let (live, kept) = (counts[*bounce as usize], counts[*bounce as usize + 1]);
            ensure!(kept <= live && live <= self.pixel_count(), "bounce {bounce} has {kept} hits from {live} rays");
            let (rays, mut hits, mut survivors) = (rays.read::<Ray>()?, hits.read::<Hit>()?, survivors.read()?);
            hits.truncate(live as usize);
            survivors.truncate(kept as usize);
            check_compaction(&hits, survivors).with_context(|| format!("bounce {bounce}"))?;
            // An odd step does not keep to a few columns of an even width.
            for (ray, hit) in rays.iter().zip(&hits).step_by((hits.len() / CHECKED_RAYS) | 1) {
                reference.check_hit(ray, hit).with_context(|| format!("bounce {bounce}"))?;
                checked += 1;
            }
        }
        Ok(checked)
    }
}

fn count_offset(sample: u32, bounce: u32) -> u64 {
    u64::from(sample * (BOUNCES + 1) + bounce) * 4
}

fn dispatch(commands: &Commands, shader: &Pipeline, constants: &Constants, groups: u32) {
    commands.bind(shader);
    commands.push(shader, 0, constants);
    commands.dispatch(groups);
    commands.barrier();
}
