//! Allocating, copying, filling and registering.

use crate::*;

#[test]
fn fills_and_copies_touch_just_their_bytes() -> Outcome {
    let rig = Rig::any(KERNELS);
    let (first, second, stream) = (rig.upload(&[9_u8; 12])?, rig.upload(&[8_u8; 12])?, rig.stream(0));
    unsafe {
        cu!(rig.driver, cuMemsetD8_v2(first + 1, 1_u8, 1_usize))?;
        cu!(rig.driver, cuMemsetD16Async(first + 2, 0x0302_u16, 2_usize, stream))?;
        cu!(rig.driver, cuMemsetD32_v2(first + 8, 0x0706_0504_u32, 1_usize))?;
        cu!(rig.driver, cuMemcpyDtoDAsync_v2(second + 1, first, 10_usize, stream))?;
    }
    assert_eq!(rig.read::<u8>(second, 12)?, [8, 9, 1, 2, 3, 2, 3, 9, 9, 4, 5, 8]);
    Ok(())
}

#[test]
fn a_two_dimensional_copy_follows_both_pitches() -> Outcome {
    let rig = Rig::any(KERNELS);
    let (host, device) = ([1_u8, 2, 3, 4, 5, 6, 7, 8, 9], rig.upload(&[0_u8; 8])?);
    // Each end of a CUDA_MEMCPY2D is: x, y, memory type, host pointer, device pointer, array, pitch.
    let (from, to) = ([1, 1, 1, host.as_ptr() as u64, 0, 0, 3], [2, 0, 2, 0, device, 0, 4]);
    let copy = [&from[..], &to, &[2, 2]].concat();
    unsafe { cu!(rig.driver, cuMemcpy2DUnaligned_v2(copy.as_ptr())) }?;
    assert_eq!(rig.read::<u8>(device, 8)?, [0, 0, 5, 6, 0, 0, 8, 9]);
    Ok(())
}

#[test]
fn bad_sizes_and_addresses_are_refused() -> Outcome {
    // Another test could get the freed address, and the second free would then take its memory.
    if !is_alone(&[]) {
        return Ok(());
    }
    let rig = Rig::soft(KERNELS);
    let (buffer, mut address) = (rig.upload(&[0_u8; 16])?, 0_u64);
    assert_eq!(rig.write(buffer + 1, &[0_u8; 16]), INVALID_VALUE);
    assert_eq!(rig.read::<u8>(buffer + 16, 1).map(drop), INVALID_VALUE);
    unsafe {
        assert_eq!(cu!(rig.driver, cuMemAlloc_v2(&raw mut address, 0_usize)), INVALID_VALUE);
        assert_eq!(cu!(rig.driver, cuMemAlloc_v2(0_usize, 8_usize)), INVALID_VALUE);
        assert_eq!(cu!(rig.driver, cuMemAlloc_v2(&raw mut address, usize::MAX)), Err(Code(2)));
        assert_eq!(cu!(rig.driver, cuMemsetD32_v2(buffer + 2, 0_u32, 1_usize)), INVALID_VALUE);
        assert_eq!(cu!(rig.driver, cuMemsetD32_v2(buffer, 0_u32, usize::MAX)), INVALID_VALUE);
        assert_eq!(cu!(rig.driver, cuMemFree_v2(buffer + 4)), INVALID_VALUE);
        cu!(rig.driver, cuMemFree_v2(buffer))?;
        assert_eq!(cu!(rig.driver, cuMemFree_v2(buffer)), INVALID_VALUE);
    }
    Ok(())
}

#[test]
fn a_kernel_writes_registered_memory_at_its_host_address() -> Outcome {
    let mut host = vec![4_u32; 4096];
    let rig = Rig::any(KERNELS);
    let (start, mut device) = (host[1..].as_mut_ptr(), 0_u64);
    unsafe {
        cu!(rig.driver, cuMemHostRegister_v2(start, 4000_usize, 2_u32))?;
        assert_eq!(cu!(rig.driver, cuMemHostRegister_v2(start.add(5), 8_usize, 2_u32)), Err(Code(712)));
        cu!(rig.driver, cuMemHostGetDevicePointer_v2(&raw mut device, start.add(2), 0_u32))?;
        assert_eq!(device, start.add(2) as u64);
        rig.run("append", single(0), &[device, 2])?;
        cu!(rig.driver, cuMemHostUnregister(start))?;
        assert_eq!(cu!(rig.driver, cuMemHostUnregister(start)), Err(Code(713)));
    }
    assert_eq!(host[2..5], [4, 42, 4]);
    Ok(())
}

#[test]
fn a_pointer_tells_its_kind_and_range() -> Outcome {
    let rig = Rig::any(KERNELS);
    let (device, mut pinned) = (rig.upload(&[0_u8; 100])?, 0_u64);
    let (mut base, mut size, mut kinds) = (0_u64, 0_usize, [0_u32; 2]);
    unsafe {
        cu!(rig.driver, cuMemAllocHost_v2(&raw mut pinned, 64_usize))?;
        cu!(rig.driver, cuMemGetAddressRange_v2(&raw mut base, &raw mut size, device + 99))?;
        cu!(rig.driver, cuPointerGetAttribute(&raw mut kinds[0], 2_u32, pinned))?;
        cu!(rig.driver, cuPointerGetAttribute(&raw mut kinds[1], 2_u32, device))?;
        cu!(rig.driver, cuMemFreeHost(pinned))?;
    }
    assert_eq!((base, size, kinds), (device, 100, [1, 2]));
    Ok(())
}
