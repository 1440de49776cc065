//! Checks a launch's grid, block and shared memory.

use cuvee_binary::KernelFacts;

use super::BadLaunch;
use crate::launch::{Geometry, Limits};

/// On every GPU since Kepler, a block has this many registers. A warp gets them in units of 256.
const REGISTERS_PER_BLOCK: u32 = 65_536;

/// What one kernel allows on one device.
pub struct Bounds {
    pub device: Limits,
    pub max_threads: u32,
    pub required_block: Option<[u32; 3]>,
    pub cluster: [u32; 3],
    pub static_shared: u32,
}

impl Bounds {
    /// As far as the kernel's code shows them.
    pub fn new(device: Limits, facts: &KernelFacts) -> Self {
        let limits = [facts.max_threads, facts.registers.map(threads_for_registers)];
        let max_threads = limits.into_iter().flatten().min().unwrap_or(u32::MAX);
        Self {
            device,
            max_threads,
            required_block: facts.required_block,
            cluster: [1; 3],
            static_shared: facts.static_shared,
        }
    }

    pub fn check(&self, &Geometry { grid, block, shared }: &Geometry) -> Result<(), BadLaunch> {
        check_axes("gridDim", grid, 0, self.device.grid)?;
        check_axes("blockDim", block, 1, self.device.block)?;
        let threads = block.iter().map(|&size| u64::from(size)).product();
        let most = self.max_threads.min(self.device.threads);
        if threads > most.into() {
            return Err(BadLaunch::Threads { threads, most });
        }
        if let Some(required) = self.required_block.filter(|&required| required != block) {
            return Err(BadLaunch::RequiredBlock { block, required });
        }
        if self.cluster != [1; 3] && !(0..3).all(|axis| grid[axis].is_multiple_of(self.cluster[axis])) {
            return Err(BadLaunch::Cluster { grid, cluster: self.cluster });
        }
        if shared.saturating_add(self.static_shared) > self.device.shared {
            return Err(BadLaunch::Shared { dynamic: shared, fixed: self.static_shared, most: self.device.shared });
        }
        Ok(())
    }
}

fn threads_for_registers(registers: u32) -> u32 {
    let warps = REGISTERS_PER_BLOCK / (registers.max(1) * 32).next_multiple_of(256);
    // Warps are spread evenly over the four parts of a multiprocessor.
    warps / 4 * 4 * 32
}

fn check_axes(member: &'static str, values: [u32; 3], least: u32, most: [u32; 3]) -> Result<(), BadLaunch> {
    match (0..3).find(|&axis| !(least..=most[axis]).contains(&values[axis])) {
        Some(axis) => Err(BadLaunch::Dimension {
            member,
            axis: ['X', 'Y', 'Z'][axis],
            value: values[axis],
            least,
            most: most[axis],
        }),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KERNEL: Bounds = Bounds {
        device: Limits {
            grid: [i32::MAX as u32, 65_535, 65_535],
            block: [1024, 1024, 64],
            threads: 1024,
            shared: 1000,
        },
        max_threads: 512,
        required_block: None,
        cluster: [1; 3],
        static_shared: 100,
    };

    fn check(bounds: Bounds, grid: [u32; 3], block: [u32; 3], shared: u32) -> Result<(), String> {
        bounds.check(&Geometry { grid, block, shared }).map_err(|error| error.to_string())
    }

    #[test]
    fn a_launch_at_every_limit_passes() {
        assert_eq!(check(KERNEL, [i32::MAX as u32, 65_535, 65_535], [4, 2, 64], 900), Ok(()));
    }

    #[test]
    fn a_launch_past_a_limit_is_told_the_limit() {
        let error = |grid, block, shared| check(KERNEL, grid, block, shared).unwrap_err();
        assert_eq!(error([1, 65_536, 1], [1; 3], 0), "gridDimY is 65536, but must be from 0 to 65535");
        assert_eq!(error([1; 3], [1, 1, 0], 0), "blockDimZ is 0, but must be from 1 to 64");
        assert_eq!(error([1; 3], [513, 1, 1], 0), "the block has 513 threads, but the kernel allows 512");
        assert!(error([1; 3], [1; 3], 901).contains("can have 1000 bytes"));
        assert!(error([1; 3], [1; 3], u32::MAX).contains("can have 1000 bytes"));
    }

    #[test]
    fn a_kernels_own_requirements_are_kept() {
        assert!(check(Bounds { cluster: [2, 1, 1], ..KERNEL }, [3, 1, 1], [1; 3], 0).unwrap_err().contains("cluster"));
        assert!(check(Bounds { required_block: Some([8, 8, 1]), ..KERNEL }, [1; 3], [64, 1, 1], 0).is_err());
    }
}
