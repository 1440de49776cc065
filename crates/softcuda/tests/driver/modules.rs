//! Loading modules, and launching their kernels.

use std::ffi::CStr;

use crate::*;

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../binary/tests/modules/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn both_forms_of_arguments_reach_the_kernel() -> Outcome {
    #[repr(C, align(16))]
    struct Int4([i32; 4]);
    #[repr(C)]
    struct Arguments(i8, u64, i16, Int4);
    let rig = Rig::any(KERNELS);
    let (kernel, out) = (rig.kernel("mixed"), rig.upload(&[0_i64])?);
    let (arguments, size) = (Arguments(-1, out, 20, Int4([300, 0, 0, 4000])), size_of::<Arguments>());
    let start = &raw const arguments as usize;
    let params = [0, 8, 16, 32].map(|offset| start + offset);
    let extra = [1, start, 2, &raw const size as usize, 0];
    let launch = |params: *const usize, extra: *const usize| unsafe {
        cu!(rig.driver, cuLaunchKernel(kernel, 1_u32, 1_u32, 1_u32, 1_u32, 1_u32, 1_u32, 0_u32, 0_usize, params, extra))
    };
    let none = std::ptr::null();
    for (params, extra) in [(params.as_ptr(), none), (none, extra.as_ptr())] {
        rig.write(out, &[0_i64])?;
        launch(params, extra)?;
        assert_eq!(rig.read::<i64>(out, 1)?, [4319]);
    }
    assert_eq!(launch(none, none), INVALID_VALUE);

    let place = |index: usize| {
        let (mut offset, mut size) = (0_usize, 0_usize);
        unsafe { cu!(rig.driver, cuFuncGetParamInfo(kernel, index, &raw mut offset, &raw mut size)) }
            .map(|()| (offset, size))
    };
    assert_eq!([0, 1, 2, 3, 4].map(place), [Ok((0, 1)), Ok((8, 8)), Ok((16, 2)), Ok((32, 16)), Err(Code(1))]);
    Ok(())
}

#[test]
fn large_shared_memory_must_be_asked_for() -> Outcome {
    const BYTES: u32 = 200 * 1024;
    let rig = Rig::any(KERNELS);
    let (out, shape) = (rig.upload(&[0_u32])?, Shape { shared_bytes: BYTES, ..Shape::new(1, 64) });
    let allow =
        |bytes: u32| unsafe { cu!(rig.driver, cuFuncSetAttribute(rig.kernel("last_shared_word"), 8_u32, bytes)) };
    assert_eq!(rig.start("last_shared_word", shape, &[(BYTES / 4).into(), out]), INVALID_VALUE);
    assert_eq!(allow(1 << 20), INVALID_VALUE);
    allow(BYTES)?;
    rig.run("last_shared_word", shape, &[(BYTES / 4).into(), out])?;
    assert_eq!(rig.word(out), BYTES / 4);
    Ok(())
}

#[test]
fn a_bad_shape_is_refused_and_the_context_goes_on() -> Outcome {
    let rig = Rig::any(KERNELS);
    let good = Shape::new(1, 1);
    let blocks = [[0, 1, 1], [1025, 1, 1], [64, 32, 1], [1, 1, 65]].map(|block| Shape { block, ..good });
    for shape in blocks.into_iter().chain([[0, 1, 1], [1, 65_536, 1]].map(|grid| Shape { grid, ..good })) {
        assert_eq!(rig.start("accumulate", shape, &[]), INVALID_VALUE, "{:?} of {:?}", shape.grid, shape.block);
    }
    let beyond_bounds = Shape { shared_bytes: 4, ..Shape::new(1, 65) };
    assert_eq!(rig.start("last_shared_word", beyond_bounds, &[1, rig.upload(&[0_u32])?]), INVALID_VALUE);
    Ok(rig.run("accumulate", good, &[])?)
}

#[test]
fn the_host_reads_and_writes_module_variables() -> Outcome {
    let rig = Rig::any(KERNELS);
    let find = |name: &CStr| {
        let (mut address, mut size) = (0_u64, 0_usize);
        let result = unsafe {
            cu!(rig.driver, cuModuleGetGlobal_v2(&raw mut address, &raw mut size, rig.module, name.as_ptr()))
        };
        result.map(|()| (address, size))
    };
    let ((total, size), (factor, _)) = (find(c"total")?, find(c"factor")?);
    rig.run("accumulate", Shape::new(2, 5), &[])?;
    rig.write(factor, &[100_u32])?;
    rig.run("accumulate", single(0), &[])?;
    assert_eq!((rig.word(total), size), (40 + 10 * 3 + 100, 4));
    assert_eq!((find(c"missing"), rig.function(rig.module, "missing")), (Err(Code(500)), Err(Code(500))));
    Ok(())
}

#[test]
fn the_ptx_in_a_compressed_fatbin_runs() -> Outcome {
    let rig = Rig::soft(KERNELS);
    let fatbin = fixture("plain.zstd.fatbin");
    // The wrapper that nvcc puts in a host program: its magic and version, then the fatbin's address.
    let wrapper = [0x1_4662_43b1, fatbin.as_ptr() as u64, 0].map(u64::to_ne_bytes).concat();
    for image in [&fatbin, &wrapper] {
        let (saxpy, x, y) =
            (rig.function(rig.load(image)?, "saxpy")?, rig.upload(&[1_f32, 2.0])?, rig.upload(&[10_f32, 20.0])?);
        unsafe { rig.launch(saxpy, Shape::new(1, 32), &[2, 3_f32.to_bits().into(), x, y]) }?;
        assert_eq!(rig.read::<f32>(y, 2)?, [13.0, 26.0]);
    }
    Ok(())
}

#[test]
fn a_refused_module_says_why() {
    let rig = Rig::soft(KERNELS);
    let kernel =
        |body| format!(".version 8.0\n.target sm_80\n.address_size 64\n.entry k() {{\n.reg .b32 r;\n{body}\n}}").into();
    let cases: [(Vec<u8>, _, _); 6] = [
        (fixture("plain.sm_90.cubin"), 209, "no PTX, only machine code"),
        (fixture("images.separate.fatbin"), 209, "only machine code for sm_90"),
        (b".version 8.0\n.target sm_80\n.address_size 32".into(), 801, "`.address_size 32`"),
        (kernel("  add.u32 r, r r;"), 218, "line 6, column 16"),
        (b"\x89PNG\x1a".into(), 200, "not PTX"),
        (Vec::new(), 200, "empty"),
    ];
    for (image, code, reason) in cases {
        let error = rig.load(image).unwrap_err();
        assert!(error.code == Code(code) && error.log.contains(reason), "{error}, not {code}: {reason}");
    }
}

#[test]
fn a_kernel_that_cannot_run_is_refused_alone_and_says_why() -> Outcome {
    let rig = Rig::soft(
        ".version 8.0\n.target sm_90\n.address_size 64
         .entry fine() { ret; }
         .entry clustered() { barrier.cluster.arrive; }",
    );
    let reason = rig.refusal(rig.module, "clustered");
    assert!(reason.contains("`clustered` cannot run: line 5") && reason.contains("barrier.cluster"), "{reason}");
    unsafe { cu!(rig.driver, cuFuncLoad(rig.kernel("fine"))) }?;
    Ok(rig.run("fine", single(0), &[])?)
}

#[test]
fn stale_and_mistyped_handles_are_refused() -> Outcome {
    let rig = Rig::soft(KERNELS);
    let (kernel, invalid) = (rig.kernel("accumulate"), Err(Code(400)));
    assert_eq!(rig.unload(kernel), invalid);
    rig.unload(rig.module)?;
    assert_eq!(rig.unload(rig.module), invalid);
    assert_eq!(unsafe { rig.launch(kernel, single(0), &[]) }, invalid);
    Ok(())
}
