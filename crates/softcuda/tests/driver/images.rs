//! Arrays, textures and surfaces. The conformance cases cover formats and filtering in full, through Vulkan.

use crate::*;

const IMAGES: &str = include_str!("images.ptx");

// A `CUarray_format`, with one channel above it.
const BYTE: u64 = 0x01 | 1 << 32;
const SHORT: u64 = 0x09 | 1 << 32;
const INT: u64 = 0x0a | 1 << 32;
const FLOAT: u64 = 0x20 | 1 << 32;

const SURFACE_ACCESS: u64 = 2;

/// A description that starts with these words, and has zeros after them.
fn padded<T: Copy + Default>(start: &[T]) -> Vec<T> {
    start.iter().copied().chain([T::default(); 32]).collect()
}

impl Rig {
    fn array(&self, [width, height, depth]: [u64; 3], format: u64, flags: u64) -> Result<u64, Code> {
        let (mut array, descriptor) = (0, [width, height, depth, format, flags]);
        unsafe { cu!(self.driver, cuArray3DCreate_v2(&raw mut array, descriptor.as_ptr())) }.map(|()| array)
    }

    /// Copies between an array and tightly packed rows. The width counts bytes.
    fn copy_array<T>(&self, array: u64, host: &mut [T], size: [u64; 3], upwards: bool) -> Result<(), Code> {
        // Each end of a CUDA_MEMCPY3D is: x, y, z, level, type, host, device, array, reserved, pitch, height.
        let host = [0, 0, 0, 0, 1, host.as_mut_ptr() as u64, 0, 0, 0, size[0], size[1]];
        let array = [0, 0, 0, 0, 3, 0, 0, array, 0, 0, 0];
        let copy = if upwards { [&host[..], &array, &size] } else { [&array[..], &host, &size] }.concat();
        unsafe { cu!(self.driver, cuMemcpy3D_v2(copy.as_ptr())) }
    }

    fn texture(&self, resource: &[u64], sampling: &[u32]) -> Result<u64, Code> {
        let (mut texture, resource, sampling) = (0, padded(resource), padded(sampling));
        unsafe { cu!(self.driver, cuTexObjectCreate(&raw mut texture, resource.as_ptr(), sampling.as_ptr(), 0_usize)) }
            .map(|()| texture)
    }

    fn surface(&self, array: u64) -> Result<u64, Code> {
        let (mut surface, resource) = (0, padded(&[0, array]));
        unsafe { cu!(self.driver, cuSurfObjectCreate(&raw mut surface, resource.as_ptr())) }.map(|()| surface)
    }

    fn sampled(&self, kernel: &str, texture: u64, at: &[f32]) -> Result<f32, Code> {
        let out = self.upload(&[0_f32])?;
        let arguments: Vec<_> =
            [texture].into_iter().chain(at.iter().map(|it| it.to_bits().into())).chain([out]).collect();
        self.run(kernel, single(0), &arguments).map(|()| f32::from_bits(self.word(out)))
    }
}

/// A `CUDA_TEXTURE_DESC` that clamps, filters linearly and counts texels.
const LINEAR: [u32; 4] = [1, 1, 1, 1];

#[test]
fn a_texture_over_linear_memory_is_zero_beyond_its_ends() -> Outcome {
    let rig = Rig::any(IMAGES);
    let (texels, out) = (rig.upload(&[5_i32, -6, 7, 8])?, rig.upload(&[9_i32; 5])?);
    rig.run("fetch", Shape::new(1, 5), &[rig.texture(&[2, texels, INT, 12], &[])?, out])?;
    assert_eq!(rig.read::<i32>(out, 5)?, [0, 5, -6, 7, 0]);
    Ok(())
}

#[test]
fn a_pitched_texture_reads_bytes_as_fractions() -> Outcome {
    let rig = Rig::any(IMAGES);
    let mut rows = [0_u8; 1024];
    (rows[512], rows[513]) = (51, 255);
    let texture = rig.texture(&[3, rig.upload(&rows)?, BYTE, 2, 2, 512], &LINEAR)?;
    assert!((rig.sampled("sample", texture, &[1.0, 1.5])? - 0.6).abs() < 1e-4);
    Ok(())
}

#[test]
fn a_filter_keeps_eight_bits_of_its_weight() -> Outcome {
    let rig = Rig::any(IMAGES);
    let array = rig.array([2, 1, 0], FLOAT, 0)?;
    rig.copy_array(array, &mut [0_f32, 256.0], [8, 1, 1], true)?;
    assert_eq!(rig.sampled("sample", rig.texture(&[0, array], &LINEAR)?, &[0.5 + 77.2 / 256.0, 0.5])?, 77.0);
    Ok(())
}

#[test]
fn a_mipmapped_array_blends_its_levels() -> Outcome {
    let rig = Rig::any(IMAGES);
    let (mut array, descriptor) = (0_u64, [2, 2, 0, FLOAT, 0]);
    unsafe { cu!(rig.driver, cuMipmappedArrayCreate(&raw mut array, descriptor.as_ptr(), 2_u32)) }?;
    for (index, side, value) in [(0_u32, 2, 10_f32), (1, 1, 50.0)] {
        let mut level = 0_u64;
        unsafe { cu!(rig.driver, cuMipmappedArrayGetLevel(&raw mut level, array, index)) }?;
        rig.copy_array(level, &mut [value; 4], [4 * side, side, 1], true)?;
    }
    // Normalised coordinates, exact blending between levels, and a last level of 1.
    let texture = rig.texture(&[1, array], &[1, 1, 1, 1, 0x22, 1, 1, 0, 0, 1_f32.to_bits()])?;
    assert_eq!(rig.sampled("sample_level", texture, &[0.25])?, 20.0);
    unsafe { cu!(rig.driver, cuTexObjectDestroy(texture)).and(cu!(rig.driver, cuMipmappedArrayDestroy(array))) }?;
    Ok(())
}

#[test]
fn only_the_second_version_of_map_array_takes_channel_widths() -> Outcome {
    let rig = Rig::soft(IMAGES);
    let (descriptor, level) = ([1, 1, 0, FLOAT, 0], [rig.upload(&[2.5_f32])?, 4, 4]);
    // The first version's callers leave anything where the sixth argument would be.
    let (swizzle, no_widths) = ([0_u8, 1, 2, 3], [0_u8; 4]);
    let (mut array, shape) = (0_u64, descriptor.as_ptr());
    let (level, swizzle, widths) = (level.as_ptr(), swizzle.as_ptr(), no_widths.as_ptr());
    unsafe {
        let second = cu!(rig.driver, cuveeSoftcudaMapArray_v2(&raw mut array, shape, level, 1_u32, swizzle, widths));
        assert_eq!(second, INVALID_VALUE);
        cu!(rig.driver, cuveeSoftcudaMapArray(&raw mut array, shape, level, 1_u32, swizzle, widths))?;
    }
    assert_eq!(rig.sampled("sample_level", rig.texture(&[1, array], &[1, 1, 1, 0, 2])?, &[0.0])?, 2.5);
    Ok(())
}

#[test]
fn a_surface_changes_one_texel_of_a_volume() -> Outcome {
    let rig = Rig::any(IMAGES);
    let (array, mut texels) = (rig.array([3, 2, 2], SHORT, SURFACE_ACCESS)?, [-2_i16; 12]);
    rig.copy_array(array, &mut texels, [6, 2, 2], true)?;
    rig.run("increment", single(0), &[rig.surface(array)?, 4, 0, 1])?;
    rig.copy_array(array, &mut texels, [6, 2, 2], false)?;
    assert_eq!(texels, [-2, -2, -2, -2, -2, -2, -2, -2, -1, -2, -2, -2]);
    Ok(())
}

#[test]
fn impossible_arrays_copies_and_objects_are_refused() -> Outcome {
    let rig = Rig::soft(IMAGES);
    let array = rig.array([4, 4, 0], INT, 0)?;
    let attempts = [
        rig.array([0, 4, 0], INT, 0),
        rig.array([1 << 40, 1 << 40, 0], INT, 0),
        rig.array([4, 4, 0], 0x0a | 3 << 32, 0),
        rig.array([4, 5, 6], INT, 4),
        rig.surface(array),
        rig.texture(&[0, array], &LINEAR),
        rig.texture(&[2, rig.upload(&[0_u8; 8])?, INT, 12], &[]),
    ];
    assert_eq!(attempts.map(|attempt| attempt.map(drop)), [INVALID_VALUE; 7]);
    assert_eq!(rig.copy_array(array, &mut [0_i32; 20], [16, 5, 1], true), INVALID_VALUE);
    Ok(())
}

#[test]
fn misused_objects_are_faults() -> Outcome {
    const ILLEGAL_ADDRESS: Result<(), Code> = Err(Code(700));
    let with_surface = |misuse: fn(&Rig, u64, u64) -> Result<(), Code>| {
        let rig = Rig::soft(IMAGES);
        let array = rig.array([3, 2, 2], SHORT, SURFACE_ACCESS)?;
        misuse(&rig, array, rig.surface(array)?)
    };
    assert_eq!(with_surface(|rig, _, surface| rig.run("increment", single(0), &[surface, 0, 0, 2])), ILLEGAL_ADDRESS);
    assert_eq!(with_surface(|rig, _, surface| rig.run("increment", single(0), &[surface, 1, 0, 0])), Err(Code(716)));
    assert_eq!(with_surface(|rig, _, surface| rig.sampled("sample", surface, &[0.0; 2]).map(drop)), ILLEGAL_ADDRESS);
    let outlived = with_surface(|rig, array, surface| {
        unsafe { cu!(rig.driver, cuArrayDestroy(array)) }.unwrap();
        rig.run("increment", single(0), &[surface, 0, 0, 0])
    });
    assert_eq!(outlived, ILLEGAL_ADDRESS);
    Ok(())
}

#[test]
fn wild_coordinates_stay_inside_a_texture() -> Outcome {
    let rig = Rig::soft(IMAGES);
    let array = rig.array([3, 2, 0], FLOAT, 0)?;
    rig.copy_array(array, &mut [4_f32; 6], [12, 2, 1], true)?;
    for (mode, filter) in [(0, 0), (0, 1), (1, 1), (2, 0), (2, 1)] {
        let texture = rig.texture(&[0, array], &[mode, mode, mode, filter, 2])?;
        for wild in [f32::NAN, f32::INFINITY, f32::MIN, 3e9] {
            assert_eq!(rig.sampled("sample", texture, &[wild, -wild])?, 4.0, "{wild} in mode {mode}");
        }
    }
    Ok(())
}

#[test]
fn image_instructions_that_cannot_run_are_named() {
    let rig = Rig::soft(IMAGES);
    let forms = [
        ("tex.2d.v4.f32.f32 {r, r, r, r}, [h, {r, r}], r", "depth comparison"),
        ("tex.2dms.v4.f32.s32 {r, r, r, r}, [h, {r, r, r, r}]", "multisample"),
        ("tex.2d.v4.f32.f32 {r, r, r, r}, [h, h, {r, r}]", "separate sampler"),
        ("tex.3d.v4.f32.f32 {r, r, r, r}, [h, {r, r}]", "vector of 4"),
        ("txq.channel_order.b32 r, [h]", "channel_order"),
    ];
    for (form, named) in forms {
        let head = ".version 8.0\n.target sm_75\n.address_size 64\n.entry k() { .reg .b32 r; .reg .b64 h;";
        let log = match rig.load(format!("{head}\n{form}; }}")) {
            Ok(module) => rig.refusal(module, "k"),
            Err(error) => error.log,
        };
        assert!(log.contains(named), "{form}: {log}");
    }
}
