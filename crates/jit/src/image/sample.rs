//! Texture filtering, as the CUDA programming guide's chapter on texture fetching defines it. It is never anisotropic.

use super::texels::Texels;
use crate::objects::{Image, Sampler, Shape, Wrap};

type Texel = [u32; 4];

/// For each face of a cube, the axis and the sign of its s, its t and its outward direction.
const FACES: [[(usize, f32); 3]; 6] = [
    [(2, -1.0), (1, -1.0), (0, 1.0)],
    [(2, 1.0), (1, -1.0), (0, -1.0)],
    [(0, 1.0), (2, 1.0), (1, 1.0)],
    [(0, 1.0), (2, -1.0), (1, -1.0)],
    [(0, 1.0), (1, -1.0), (2, 1.0)],
    [(0, -1.0), (1, -1.0), (2, -1.0)],
];

/// One layer of a texture, as one instruction sees it.
pub struct Texture<'a> {
    texels: &'a Texels,
    image: &'a Image,
    sampler: &'a Sampler,
    layer: u32,
    offsets: [i64; 3],
}

/// A point in one level, in texels.
#[derive(Clone, Copy)]
struct Point {
    level: usize,
    face: usize,
    at: [f32; 3],
}

impl<'a> Texture<'a> {
    /// `None` for a surface.
    pub fn of(texels: &'a Texels, layer: u32, offsets: [i32; 3]) -> Option<Self> {
        let image = texels.image();
        // The hardware keeps four bits of each offset.
        let offsets = offsets.map(|offset| i64::from(offset << 28 >> 28));
        Some(Self { texels, image, sampler: image.sampler.as_ref()?, layer, offsets })
    }

    /// The texel at these indices, with no filter and no address mode.
    pub fn fetch(&self, mut at: [i32; 3], level: u32) -> Texel {
        let level = (level as usize).min(self.image.levels.len() - 1);
        at[2] = at[2].saturating_add_unsigned(self.layer);
        let index = |axis: usize| {
            let (index, size) = (i64::from(at[axis]) + self.offsets[axis], self.image.levels[level].size[axis]);
            if self.sampler.clamps_fetches { index.clamp(0, i64::from(size) - 1) } else { index }
        };
        self.texels.texel(level, [0, 1, 2].map(index)).unwrap_or_default()
    }

    pub fn sample(&self, at: [f32; 3], level: f32) -> Texel {
        let level = self.sampler.level_of_detail(level);
        let is_linear = self.sampler.is_linear_at(level);
        let level = level.min((self.image.levels.len() - 1) as f32);
        let in_level = |level: i64| self.filter(self.point(at, level as usize), is_linear);
        if !self.sampler.linear_between_levels {
            return in_level((level + 0.5) as i64);
        }
        let (finer, weight) = split(level);
        mix(weight, |step| in_level(finer + step))
    }

    pub fn sample_by_gradient(&self, at: [f32; 3], gradients: [[f32; 3]; 2]) -> Texel {
        let scale = self.scale(0);
        let [along_x, along_y] = gradients.map(|mut change| {
            if self.image.shape == Shape::Cube {
                // The derivative of the projection onto the face.
                let face = face_of(at);
                let ([s, t, out], [ds, dt, d_out]) = (in_face(face, at), in_face(face, change));
                change = [ds * out - s * d_out, dt * out - t * d_out, 0.0].map(|it| it / (2.0 * out * out));
            }
            (0..self.axes()).map(|axis| (change[axis] * scale[axis]).powi(2)).sum::<f32>()
        });
        self.sample(at, along_x.max(along_y).log2() / 2.0)
    }

    /// One component of the four texels that a linear filter would use.
    pub fn gather(&self, at: [f32; 3], component: usize) -> Texel {
        let point = self.point(at, 0);
        let [x, y, _] = point.at.map(|coordinate| split(coordinate - 0.5).0);
        [[x, y + 1, 0], [x + 1, y + 1, 0], [x + 1, y, 0], [x, y, 0]].map(|at| self.texel(point, at, true)[component])
    }

    fn axes(&self) -> usize {
        match self.image.shape {
            Shape::Line => 1,
            Shape::Plane | Shape::Cube => 2,
            Shape::Volume => 3,
        }
    }

    /// The texels in one unit of each coordinate.
    fn scale(&self, level: usize) -> [f32; 3] {
        let is_normalized = self.sampler.normalized || self.image.shape == Shape::Cube;
        self.image.levels[level].size.map(|size| if is_normalized { size as f32 } else { 1.0 })
    }

    fn point(&self, at: [f32; 3], level: usize) -> Point {
        let (face, at) = if self.image.shape == Shape::Cube { project(at) } else { (0, at) };
        let scale = self.scale(level);
        Point {
            level,
            face,
            at: std::array::from_fn(|axis| if axis < self.axes() { at[axis] * scale[axis] } else { 0.5 }),
        }
    }

    fn filter(&self, point: Point, is_linear: bool) -> Texel {
        if !is_linear {
            return self.texel(point, point.at.map(|coordinate| whole(coordinate.floor())), false);
        }
        let [(x, across), (y, down), (z, deep)] = point.at.map(|coordinate| split(coordinate - 0.5));
        mix(deep, |k| mix(down, |j| mix(across, |i| self.texel(point, [x + i, y + j, z + k], true))))
    }

    /// The texel at indices that may lie beyond the edge.
    fn texel(&self, point: Point, mut at: [i64; 3], filtered: bool) -> Texel {
        let size = self.image.levels[point.level].size.map(i64::from);
        let is_cube = self.image.shape == Shape::Cube;
        if is_cube && filtered && self.sampler.seamless {
            return self.seamless_texel(point, [at[0], at[1]], size[0]);
        }
        for axis in 0..self.axes() {
            let mode = if is_cube { Wrap::Clamp } else { self.sampler.wrap[axis] };
            match wrap(mode, at[axis] + self.offsets[axis], size[axis]) {
                Some(index) => at[axis] = index,
                None => return self.image.format.border(self.sampler.border),
            }
        }
        self.inner_texel(point, at)
    }

    fn inner_texel(&self, point: Point, [x, y, z]: [i64; 3]) -> Texel {
        let layer = self.layer.min(self.image.layers().saturating_sub(1));
        let slice = z + i64::from(layer * self.image.faces()) + point.face as i64;
        self.texels.texel(point.level, [x, y, slice]).unwrap_or_default()
    }

    /// A texel just beyond a face's edge is the nearest of the next face. Beyond a corner, it is the mean of the three
    /// that meet there.
    fn seamless_texel(&self, point: Point, [x, y]: [i64; 2], size: i64) -> Texel {
        let [near_x, near_y] = [x, y].map(|index| index.clamp(0, size - 1));
        if x != near_x && y != near_y {
            let three = [[near_x, near_y], [x, near_y], [near_x, y]].map(|at| self.seamless_texel(point, at, size));
            if self.image.format.is_integer() {
                return three[0];
            }
            return std::array::from_fn(|c| {
                (three.iter().map(|it| f32::from_bits(it[c])).sum::<f32>() / 3.0).to_bits()
            });
        }
        if x == near_x && y == near_y {
            return self.inner_texel(point, [x, y, 0]);
        }
        let [s, t] = [x, y].map(|index| (2 * index + 1) as f32 / size as f32 - 1.0);
        let mut direction = [0.0; 3];
        for ((axis, sign), value) in FACES[point.face].into_iter().zip([s, t, 1.0]) {
            direction[axis] = sign * value;
        }
        let (face, at) = project(direction);
        let [x, y, _] = at.map(|coordinate| whole(coordinate * size as f32).clamp(0, size - 1));
        self.inner_texel(Point { face, ..point }, [x, y, 0])
    }
}

/// Cuts to a range in which indices can be added safely. A NaN becomes 0.
fn whole(value: f32) -> i64 {
    (value as i32).into()
}

/// The whole part, and the fraction in the 8 bits that the hardware keeps.
fn split(value: f32) -> (i64, f32) {
    let fixed = ((f64::from(value) * 256.0).round() as i64).clamp(-1 << 40, 1 << 40);
    (fixed >> 8, (fixed & 255) as f32 / 256.0)
}

/// Blends `texel(0)` with `weight` of `texel(1)`, which is not read if it has no weight.
fn mix(weight: f32, texel: impl Fn(i64) -> Texel) -> Texel {
    let first = texel(0);
    if weight == 0.0 {
        return first;
    }
    let second = texel(1);
    std::array::from_fn(|c| (f32::from_bits(first[c]) * (1.0 - weight) + f32::from_bits(second[c]) * weight).to_bits())
}

/// `None` for the border.
pub fn wrap(mode: Wrap, index: i64, size: i64) -> Option<i64> {
    match mode {
        _ if (0..size).contains(&index) => Some(index),
        Wrap::Repeat => Some(index.rem_euclid(size)),
        Wrap::Mirror => Some(index.rem_euclid(2 * size)).map(|index| index.min(2 * size - 1 - index)),
        Wrap::Clamp => Some(index.clamp(0, size - 1)),
        Wrap::Border => None,
    }
}

fn face_of(direction: [f32; 3]) -> usize {
    let [x, y, z] = direction.map(f32::abs);
    let axis = if z >= x && z >= y { 2 } else { usize::from(y >= x) };
    2 * axis + usize::from(direction[axis] < 0.0)
}

fn in_face(face: usize, direction: [f32; 3]) -> [f32; 3] {
    FACES[face].map(|(axis, sign)| sign * direction[axis])
}

/// The face that a direction meets, and the place on it from 0 to 1.
fn project(direction: [f32; 3]) -> (usize, [f32; 3]) {
    let face = face_of(direction);
    let [s, t, out] = in_face(face, direction);
    (face, [(s / out + 1.0) / 2.0, (t / out + 1.0) / 2.0, 0.0])
}
