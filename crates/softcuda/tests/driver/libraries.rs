//! Libraries, whose kernels belong to no context.

use std::ffi::{CStr, c_char};

use crate::modules::fixture;
use crate::*;

const MAX_DYNAMIC_SHARED: u32 = 8;

pub fn load(driver: Driver, image: impl AsRef<[u8]>) -> Result<Handle, Code> {
    let (image, mut library, none) = ([image.as_ref(), &[0]].concat(), 0, 0_usize);
    unsafe { cu!(driver, cuLibraryLoadData(&raw mut library, image.as_ptr(), none, none, 0_u32, none, none, 0_u32)) }
        .map(|()| library)
}

pub fn kernel(driver: Driver, library: Handle, name: &CStr) -> Result<Handle, Code> {
    let mut kernel = 0;
    unsafe { cu!(driver, cuLibraryGetKernel(&raw mut kernel, library, name.as_ptr())) }.map(|()| kernel)
}

fn function(driver: Driver, kernel: Handle) -> Result<Handle, Code> {
    let mut function = 0;
    unsafe { cu!(driver, cuKernelGetFunction(&raw mut function, kernel)) }.map(|()| function)
}

/// Runs `accumulate` in the current context, and gives that context's total.
fn accumulate(context: &Context, library: Handle, threads: u32) -> anyhow::Result<u32> {
    let (driver, mut total) = (context.driver, 0_u64);
    unsafe {
        context.launch(kernel(driver, library, c"accumulate")?, Shape::new(1, threads), &[])?;
        cu!(driver, cuLibraryGetGlobal(&raw mut total, 0_usize, library, c"total".as_ptr()))?;
    }
    Ok(context.read(total, 1)?[0])
}

#[test]
fn each_context_has_its_own_copy_of_a_librarys_variables() -> Outcome {
    let first = Rig::any(KERNELS);
    let library = load(first.driver, KERNELS)?;
    assert_eq!(accumulate(&first, library, 2)?, 40 + 2 * 3);
    let second = first.driver.context()?;
    assert_eq!(accumulate(&second, library, 1)?, 40 + 3);
    drop(second);
    first.make_current()?;
    assert_eq!(accumulate(&first, library, 1)?, 40 + 3 * 3);
    Ok(unsafe { cu!(first.driver, cuLibraryUnload(library)) }?)
}

#[test]
fn a_library_describes_its_kernels_with_no_context() -> Outcome {
    let driver = Driver::open(&library())?;
    let library = load(driver, KERNELS)?;
    let (mut count, mut kernels, mut owner, mut name) = (0_u32, [0_usize; 16], 0_usize, std::ptr::null::<c_char>());
    let (mixed, mut place, mut threads) = (kernel(driver, library, c"mixed")?, (0_usize, 0_usize), 0_u32);
    unsafe {
        cu!(driver, cuLibraryGetKernelCount(&raw mut count, library))?;
        cu!(driver, cuLibraryEnumerateKernels(kernels.as_mut_ptr(), count, library))?;
        cu!(driver, cuKernelGetLibrary(&raw mut owner, mixed))?;
        cu!(driver, cuKernelGetName(&raw mut name, mixed))?;
        cu!(driver, cuKernelGetParamInfo(mixed, 3_usize, &raw mut place.0, &raw mut place.1))?;
        cu!(
            driver,
            cuKernelGetAttribute(&raw mut threads, 0_u32, kernel(driver, library, c"last_shared_word")?, 0_i32)
        )?;
        assert_eq!((CStr::from_ptr(name), owner, place, threads), (c"mixed", library, (32, 16), 64));
    }
    assert!(count as usize == KERNELS.matches(".entry").count() && kernels.contains(&mixed));
    assert_eq!((function(driver, mixed), kernel(driver, library, c"missing")), (Err(Code(201)), Err(Code(500))));
    assert_eq!(accumulate(&driver.context()?, library, 1)?, 43);
    Ok(())
}

#[test]
fn a_library_outlives_a_reset_of_the_primary_context() -> Outcome {
    let (driver, mut handle) = (Driver::open(&library())?, 0);
    // Other tests may use the primary context.
    if !is_alone(&[]) {
        return Ok(());
    }
    unsafe { cu!(driver, cuDevicePrimaryCtxRetain(&raw mut handle, 0_i32)) }?;
    let primary = std::mem::ManuallyDrop::new(Context { driver, handle });
    primary.make_current()?;
    let (library, mut ids) = (load(driver, KERNELS)?, [0_u64; 2]);
    for id in &mut ids {
        assert_eq!(accumulate(&primary, library, 1)?, 43);
        unsafe { cu!(driver, cuCtxGetId(handle, &raw mut *id)).and(cu!(driver, cuDevicePrimaryCtxReset_v2(0_i32))) }?;
    }
    assert_ne!(ids[0], ids[1]);
    Ok(())
}

#[test]
fn a_kernels_attribute_holds_in_every_context_unless_the_function_has_its_own() -> Outcome {
    let rig = Rig::any(KERNELS);
    let driver = rig.driver;
    let kernel = kernel(driver, load(driver, KERNELS)?, c"last_shared_word")?;
    let set = |bytes: u32| unsafe { cu!(driver, cuKernelSetAttribute(MAX_DYNAMIC_SHARED, bytes, kernel, 0_i32)) };
    let limit = |function: Handle| {
        let mut bytes = 0_u32;
        unsafe { cu!(driver, cuFuncGetAttribute(&raw mut bytes, MAX_DYNAMIC_SHARED, function)) }.map(|()| bytes)
    };
    let early = function(driver, kernel)?;
    set(60_000)?;
    let _second = driver.context()?;
    let late = function(driver, kernel)?;
    assert_eq!([limit(early)?, limit(late)?], [60_000; 2]);
    unsafe { cu!(driver, cuFuncSetAttribute(late, MAX_DYNAMIC_SHARED, 1000_u32)) }?;
    set(70_000)?;
    assert_eq!([limit(early)?, limit(late)?], [70_000, 1000]);
    assert_eq!(set(1 << 20), INVALID_VALUE);
    Ok(())
}

#[test]
fn a_graph_node_takes_a_librarys_kernel() -> Outcome {
    #[repr(C)]
    struct Node(Handle, [u32; 7], [usize; 2], Handle, Handle);
    let rig = Rig::any(KERNELS);
    let (driver, library, none) = (rig.driver, load(rig.driver, KERNELS)?, 0_usize);
    let params = Node(0, [1, 1, 1, 5, 1, 1, 0], [0; 2], kernel(driver, library, c"accumulate")?, rig.handle);
    let (mut graph, mut node, mut executable) = (0_usize, 0_usize, 0_usize);
    unsafe {
        cu!(driver, cuGraphCreate(&raw mut graph, 0_u32))?;
        cu!(driver, cuGraphAddKernelNode_v2(&raw mut node, graph, none, none, &raw const params))?;
        // These are CUDA 11's forms.
        let params = Node(function(driver, params.3)?, params.1, [0; 2], usize::MAX, usize::MAX);
        cu!(driver, cuGraphAddKernelNode(&raw mut node, graph, none, none, &raw const params))?;
        cu!(driver, cuGraphInstantiate_v2(&raw mut executable, graph, none, none, none))?;
        cu!(driver, cuGraphLaunch(executable, none))?;
    }
    assert_eq!(accumulate(&rig, library, 1)?, 40 + 11 * 3);
    Ok(())
}

#[test]
fn a_librarys_modules_end_with_it_and_not_before() -> Outcome {
    let rig = Rig::soft(KERNELS);
    let (library, mut module) = (load(rig.driver, fixture("plain.zstd.fatbin"))?, 0);
    let saxpy = kernel(rig.driver, library, c"saxpy")?;
    unsafe { cu!(rig.driver, cuLibraryGetModule(&raw mut module, library)) }?;
    assert_eq!((rig.function(module, "saxpy"), rig.unload(module)), (function(rig.driver, saxpy), Err(Code(800))));
    unsafe { cu!(rig.driver, cuLibraryUnload(library)) }?;
    assert_eq!([rig.function(module, "saxpy"), function(rig.driver, saxpy)], [Err(Code(400)); 2]);
    Ok(())
}

#[test]
fn a_refused_library_or_kernel_says_why() -> Outcome {
    if let Some(log) = log_when_alone(&[("CUVEE_LOG", "")]) {
        for reason in ["did not load: the module has no PTX", "absent.ptx: No such file", "`clustered` cannot run"] {
            assert!(log.contains(reason), "{log}");
        }
        return Ok(());
    }
    let (driver, mut library, none) = (Driver::open(&library())?, 0_usize, 0_usize);
    assert_eq!(load(driver, fixture("plain.sm_90.cubin")), Err(Code(209)));
    let path = c"absent.ptx".as_ptr();
    let absent =
        unsafe { cu!(driver, cuLibraryLoadFromFile(&raw mut library, path, none, none, 0_u32, none, none, 0_u32)) };
    assert_eq!(absent, Err(Code(301)));
    let library = load(driver, ".version 8.0\n.target sm_90\n.entry clustered() { barrier.cluster.arrive; }")?;
    assert_eq!(kernel(driver, library, c"clustered"), Err(Code(801)));
    Ok(())
}
