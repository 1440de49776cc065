//! Stream-ordered allocation, pools, and what is known of an address.

use crate::streams::hold;
use crate::*;

const NON_BLOCKING: u32 = 1;
const USED_NOW: u32 = 7;
const USED_HIGH: u32 = 8;

fn allocate(rig: &Rig, bytes: usize, stream: Handle) -> Result<u64, Code> {
    let mut address = 0;
    unsafe { cu!(rig.driver, cuMemAllocAsync(&raw mut address, bytes, stream)) }.map(|()| address)
}

fn free(rig: &Rig, address: u64, stream: Handle) -> Result<(), Code> {
    unsafe { cu!(rig.driver, cuMemFreeAsync(address, stream)) }
}

fn write_four(rig: &Rig, address: u64, stream: Handle) -> Result<(), Code> {
    rig.start("last_shared_word", Shape { shared_bytes: 16, stream, ..Shape::new(1, 64) }, &[4, address])
}

/// The properties are a type, the handle types, a location's kind and number, and then the pool's size.
fn create_pool(rig: &Rig, [kind, handles, location]: [u32; 3], max_bytes: u32) -> Result<Handle, Code> {
    #[repr(C, align(8))]
    struct Properties([u32; 8], [u32; 14]);
    let (properties, mut pool) = (Properties([kind, handles, location, 0, 0, 0, max_bytes, 0], [0; 14]), 0);
    unsafe { cu!(rig.driver, cuMemPoolCreate(&raw mut pool, &raw const properties)) }.map(|()| pool)
}

fn allocate_from(rig: &Rig, pool: Handle, bytes: usize) -> Result<u64, Code> {
    let mut address = 0;
    unsafe { cu!(rig.driver, cuMemAllocFromPoolAsync(&raw mut address, bytes, pool, 0_usize)) }.map(|()| address)
}

#[test]
fn a_free_waits_for_its_turn_and_the_caller_does_not() -> Outcome {
    let rig = Rig::soft(KERNELS);
    let (stream, out) = (rig.stream(NON_BLOCKING), rig.upload(&[0_u32])?);
    let (held, scratch) = (hold(&rig, stream), allocate(&rig, 4, stream)?);
    write_four(&rig, scratch, stream)?;
    unsafe { cu!(rig.driver, cuMemcpyDtoDAsync_v2(out, scratch, 4_usize, stream)) }?;
    free(&rig, scratch, stream)?;
    assert_eq!([free(&rig, scratch, stream), free(&rig, out + 1, stream)], [INVALID_VALUE; 2]);
    drop(held);
    rig.synchronize()?;
    assert_eq!(rig.word(out), 4);

    write_four(&rig, scratch, stream)?;
    assert_eq!(rig.synchronize(), Err(Code(700)));
    Ok(())
}

#[test]
fn a_free_on_another_stream_does_not_crash_a_queued_fill_or_copy() -> Outcome {
    // The host unmaps an allocation of this size when it is freed.
    const BYTES: usize = 40 << 20;
    let rig = Rig::soft(KERNELS);
    let (slow, quick, out) = (rig.stream(NON_BLOCKING), rig.stream(NON_BLOCKING), rig.upload(&[0_u32])?);
    let (held, filled, copied) = (hold(&rig, slow), allocate(&rig, BYTES, slow)?, allocate(&rig, BYTES, slow)?);
    rig.write(copied, &[9_u32])?;
    unsafe {
        cu!(rig.driver, cuMemsetD32Async(filled, 7_u32, 1_usize, slow))?;
        cu!(rig.driver, cuMemcpyDtoDAsync_v2(out, copied, 4_usize, slow))?;
        free(&rig, filled, quick).and(free(&rig, copied, quick)).and(cu!(rig.driver, cuStreamSynchronize(quick)))?;
    }
    drop(held);
    rig.synchronize()?;
    assert_eq!(rig.word(out), 9);
    Ok(())
}

#[test]
fn a_pool_counts_its_bytes_and_keeps_to_its_size() -> Outcome {
    let rig = Rig::soft(KERNELS);
    let pool = create_pool(&rig, [1, 0, 1], 1000)?;
    let read = |attribute: u32| {
        let mut value = 0_u64;
        unsafe { cu!(rig.driver, cuMemPoolGetAttribute(pool, attribute, &raw mut value)) }.map(|()| value).unwrap()
    };
    let set = |attribute: u32, value: u64| unsafe {
        cu!(rig.driver, cuMemPoolSetAttribute(pool, attribute, &raw const value))
    };
    let (first, second) = (allocate_from(&rig, pool, 600)?, allocate_from(&rig, pool, 400)?);
    assert_eq!(allocate_from(&rig, pool, 1), Err(Code(2)));
    free(&rig, first, 0)?;
    assert_eq!([USED_NOW, USED_HIGH].map(read), [400, 1000]);
    assert_eq!([set(USED_HIGH, 5), set(USED_NOW, 0)], [INVALID_VALUE; 2]);
    set(USED_HIGH, 0).and(set(4, 1 << 40))?;
    assert_eq!([USED_HIGH, 4].map(read), [400, 1 << 40]);

    unsafe { cu!(rig.driver, cuMemPoolDestroy(pool)) }?;
    assert_eq!(allocate_from(&rig, pool, 1), Err(Code(1)));
    write_four(&rig, second, 0)?;
    assert_eq!(rig.word(second), 4);
    unsafe { cu!(rig.driver, cuMemFree_v2(second)) }?;
    assert_eq!(create_pool(&rig, [1, 1, 1], 0), Err(Code(801)));
    Ok(())
}

#[test]
fn the_devices_pool_is_the_default_one_unless_another_is_chosen() -> Outcome {
    // The choice holds for the whole process.
    if !is_alone(&[]) {
        return Ok(());
    }
    let rig = Rig::any(KERNELS);
    let source = || {
        let (address, mut pool) = (allocate(&rig, 4, 0)?, 0_usize);
        unsafe { cu!(rig.driver, cuPointerGetAttribute(&raw mut pool, 17_u32, address)) }?;
        free(&rig, address, 0).map(|()| pool)
    };
    let (mut default, chosen) = (0_usize, create_pool(&rig, [1, 0, 1], 0)?);
    unsafe {
        cu!(rig.driver, cuDeviceGetDefaultMemPool(&raw mut default, 0_i32))?;
        assert_eq!((source()?, cu!(rig.driver, cuMemPoolDestroy(default))), (default, INVALID_VALUE));
        cu!(rig.driver, cuDeviceSetMemPool(0_i32, chosen))?;
        assert_eq!(source()?, chosen);
        cu!(rig.driver, cuMemPoolDestroy(chosen))?;
    }
    assert_eq!(source()?, default);
    Ok(())
}

#[test]
fn an_address_tells_what_kind_of_memory_it_is() -> Outcome {
    let rig = Rig::soft(KERNELS);
    let from = |properties| allocate_from(&rig, create_pool(&rig, properties, 0)?, 64);
    let (device, pinned, managed) = (from([1, 0, 1])?, from([1, 0, 2])?, from([2, 0, 0])?);
    let describe = |address: u64| {
        // The memory type, whether it is managed, and the device's number.
        let (attributes, mut values) = ([2_u32, 8, 9], [9_i32; 3]);
        let places = values.each_mut().map(std::ptr::from_mut);
        unsafe { cu!(rig.driver, cuPointerGetAttributes(3_u32, attributes.as_ptr(), places.as_ptr(), address)) }
            .unwrap();
        values
    };
    assert_eq!([device + 8, pinned, managed, 8].map(describe), [[2, 0, 0], [1, 0, 0], [2, 1, 0], [0, 0, -2]]);

    let advise = |(address, bytes, device): (u64, usize, i32)| unsafe {
        cu!(rig.driver, cuMemAdvise(address, bytes, 3_u32, device))
    };
    let cases = [(managed + 8, 56, -1), (managed + 8, 57, 0), (device, 8, 0), (managed, 8, 1)];
    assert_eq!(cases.map(advise), [Ok(()), INVALID_VALUE, INVALID_VALUE, Err(Code(101))]);
    Ok(())
}

#[test]
fn memory_is_freed_with_no_context_current() -> Outcome {
    let rig = Rig::any(KERNELS);
    let address = rig.upload(&vec![0_u8; 1 << 20])?;
    assert!(address.is_multiple_of(4096), "a large allocation starts a page");
    unsafe { cu!(rig.driver, cuCtxPopCurrent_v2(0_usize)).and(cu!(rig.driver, cuMemFree_v2(address))) }?;
    Ok(())
}
