//! Occupancy, and cooperative launches of as many blocks as it allows.

use crate::*;

const COOPERATIVE: &str = include_str!("cooperative.ptx");
const ROUNDS: u32 = 3;

fn device_attribute(rig: &Rig, number: u32) -> u32 {
    let mut value = 0_u32;
    unsafe { cu!(rig.driver, cuDeviceGetAttribute(&raw mut value, number, 0_i32)) }.unwrap();
    value
}

fn processors(rig: &Rig) -> u32 {
    device_attribute(rig, 16)
}

fn occupancy(rig: &Rig, kernel: Handle, threads: u32, shared: usize) -> Result<u32, Code> {
    let mut blocks = 0_u32;
    unsafe { cu!(rig.driver, cuOccupancyMaxActiveBlocksPerMultiprocessor(&raw mut blocks, kernel, threads, shared)) }
        .map(|()| blocks)
}

/// Starts `pass_round` on the numbers from 0, and returns their address.
fn start(rig: &Rig, [x, y]: [u32; 2], threads: u32, stream: Handle) -> Result<u64, Code> {
    let (values, rounds) = (rig.upload(&Vec::from_iter(0..x * y * threads))?, u64::from(ROUNDS));
    let (kernel, params, one) = (rig.kernel("pass_round"), [&raw const values, &raw const rounds], 1_u32);
    unsafe {
        cu!(rig.driver, cuLaunchCooperativeKernel(kernel, x, y, one, threads, one, one, 0_u32, stream, params.as_ptr()))
    }
    .map(|()| values)
}

fn check(rig: &Rig, values: u64, blocks: u32, threads: u32) -> Outcome {
    rig.synchronize()?;
    let count = blocks * threads;
    let expected = Vec::from_iter((0..count).map(|own| (own + ROUNDS * (threads + 1)) % count + ROUNDS));
    assert_eq!(rig.read::<u32>(values, count as usize)?, expected, "{blocks} blocks of {threads}");
    Ok(())
}

#[test]
fn all_the_blocks_that_fit_meet_at_a_grids_barrier() -> Outcome {
    let rig = Rig::any(COOPERATIVE);
    assert_eq!(device_attribute(&rig, 95), 1);
    for threads in [1, 33, 256, 1024] {
        let (each, processors) = (occupancy(&rig, rig.kernel("pass_round"), threads, 0)?, processors(&rig));
        check(&rig, start(&rig, [each, processors], threads, 0)?, each * processors, threads)?;
        assert_eq!(start(&rig, [each * processors + 1, 1], threads, 0), Err(Code(720)));
    }
    Ok(())
}

#[test]
fn launches_that_compete_for_the_threads_all_end() -> Outcome {
    if !is_alone(&[("CUVEE_SOFT_THREADS", "5")]) {
        return Ok(());
    }
    let rig = Rig::soft(COOPERATIVE);
    let started = [1, 1, 1].map(|flags| start(&rig, [32, 5], 8, rig.stream(flags)));
    started.into_iter().try_for_each(|values| check(&rig, values?, 32 * 5, 8))
}

#[test]
fn a_launch_attribute_makes_a_launch_cooperative() -> Outcome {
    #[repr(C)]
    struct Config([u32; 7], Handle, *const [u64; 9], u32);
    let rig = Rig::soft(COOPERATIVE);
    let (values, rounds) = (rig.upload(&Vec::from_iter(0..4 * 32_u32))?, u64::from(ROUNDS));
    let launch = |is_cooperative: bool| {
        let (attribute, params) =
            ([2, is_cooperative.into(), 0, 0, 0, 0, 0, 0, 0], [&raw const values, &raw const rounds]);
        let config = Config([4, 1, 1, 32, 1, 1, 0], 0, &raw const attribute, 1);
        unsafe {
            cu!(rig.driver, cuLaunchKernelEx(&raw const config, rig.kernel("pass_round"), params.as_ptr(), 0_usize))
        }
    };
    launch(true)?;
    check(&rig, values, 4, 32)?;
    launch(false)?;
    assert_eq!(rig.synchronize(), Err(Code(719)));
    Ok(())
}

#[test]
fn occupancy_follows_from_the_devices_limits() -> Outcome {
    let rig = Rig::soft(KERNELS);
    let [threads, blocks, shared] = [39, 106, 81].map(|number| device_attribute(&rig, number));
    let (free, bounded) = (rig.kernel("accumulate"), rig.kernel("last_shared_word"));
    let cases = [(free, 1, 0), (free, 97, 0), (free, 32, 40_000), (free, 32, 50_000), (bounded, 65, 0), (free, 0, 0)];
    let expected = [Ok(blocks), Ok(threads / 128), Ok(shared / 40_000), Ok(0), Ok(0), Err(Code(1))];
    assert_eq!(cases.map(|(kernel, threads, shared)| occupancy(&rig, kernel, threads, shared)), expected);

    extern "C" fn quarter_kib_each(threads: i32) -> usize {
        256 * threads as usize
    }
    let best = |kernel: Handle, shared_for: Option<extern "C" fn(i32) -> usize>, most: i32| {
        let (mut grid, mut block) = (0_u32, 0_u32);
        let (to_grid, to_block) = (&raw mut grid, &raw mut block);
        unsafe {
            cu!(rig.driver, cuOccupancyMaxPotentialBlockSize(to_grid, to_block, kernel, shared_for, 0_usize, most))
        }
        .map(|()| (grid / processors(&rig), block))
    };
    assert_eq!(
        [best(free, None, 0)?, best(free, None, 700)?, best(bounded, None, 0)?],
        [(2, 1024), (4, 512), (32, 64)]
    );
    // 227 KiB holds 908 such threads, and 48 KiB a block of 192. Seven blocks of 128 come closest.
    assert_eq!(best(free, Some(quarter_kib_each), 0)?, (7, 128));

    let mut spare = 0_usize;
    unsafe { cu!(rig.driver, cuOccupancyAvailableDynamicSMemPerBlock(&raw mut spare, free, 8_i32, 32_i32)) }?;
    assert_eq!([spare, spare + 1].map(|bytes| occupancy(&rig, free, 32, bytes)), [Ok(8), Ok(7)]);
    Ok(())
}
