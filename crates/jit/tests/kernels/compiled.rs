//! What nvcc makes of `compiled.cu`, with and without optimisation.

use std::sync::LazyLock;

use crate::rig::{Rig, each};

static BUILDS: LazyLock<[Rig; 2]> =
    LazyLock::new(|| [include_str!("compiled.ptx"), include_str!("compiled.plain.ptx")].map(Rig::new));

#[test]
fn each_thread_makes_its_own_virtual_call() {
    for rig in &*BUILDS {
        assert_eq!(rig.run("virtual_calls", 1, 40), each(40, |t| if t % 3 == 0 { t } else { t * t }));
    }
}

#[test]
fn each_side_of_a_branch_has_its_own_active_mask() {
    for rig in &*BUILDS {
        assert_eq!(
            rig.run("branch_masks", 1, 32),
            each(32, |t| if t % 2 == 1 { 0xaaaa_aaaa } else { (t ^ 2) + 0x5500 })
        );
    }
}

#[test]
fn a_warp_moves_in_step_through_volatile_shared_memory() {
    for rig in &*BUILDS {
        assert_eq!(rig.run("reduce_in_step", 1, 64)[0], (0..64).map(|t| t * t).sum::<u32>());
    }
}

#[test]
fn a_variadic_function_finds_its_arguments() {
    for rig in &*BUILDS {
        assert_eq!(rig.run("variadic", 1, 8), each(8, |t| 3 + 4 + t));
    }
}

#[test]
fn a_tile_wider_than_a_warp_leaves_the_kernels_shared_memory_alone() {
    let words = Rig::new(include_str!("tiles.ptx")).run("wide_tiles", 1, 128);
    assert_eq!(words, each(128, |t| (t / 64 * 64..t / 64 * 64 + 64).sum::<u32>() + 1000 * t));
}

#[test]
fn printf_formats_as_c_does() {
    for rig in &*BUILDS {
        rig.run("print", 1, 1);
        assert_eq!(*rig.printed.lock().unwrap(), "   -7|ff  |1099511627776|2.50|q|abc|%\n");
    }
}
