//! Times by the clock and in CPU time, and how their ratios stand against a target.

use std::fmt;
use std::time::Instant;

use anyhow::Result;

/// Two times in milliseconds, or two ratios of them.
#[derive(Clone, Copy)]
pub struct Times {
    pub wall: f64,
    /// Of all the process's threads. Other programs disturb this much less.
    pub cpu: f64,
}

impl Times {
    pub const NEVER: Self = Self { wall: f64::INFINITY, cpu: f64::INFINITY };

    pub fn of<T>(work: impl FnOnce() -> Result<T>) -> Result<(Self, T)> {
        let (wall, cpu) = (Instant::now(), cpu_milliseconds());
        let result = work()?;
        Ok((Self { wall: wall.elapsed().as_secs_f64() * 1e3, cpu: cpu_milliseconds() - cpu }, result))
    }

    pub fn combine(self, other: Self, how: impl Fn(f64, f64) -> f64) -> Self {
        Self { wall: how(self.wall, other.wall), cpu: how(self.cpu, other.cpu) }
    }

    pub fn over(self, other: Self) -> Self {
        self.combine(other, |ours, theirs| ours / theirs)
    }

    pub fn geometric_mean(ratios: &[Self]) -> Self {
        let add = |mean: Self, &ratio| mean.combine(ratio, |mean, ratio| mean * ratio.powf(1.0 / ratios.len() as f64));
        ratios.iter().fold(Self { wall: 1.0, cpu: 1.0 }, add)
    }

    /// Prints a ratio beside its target. The ratio of wall times decides.
    pub fn judge(self, what: &str, target: f64) {
        let verdict = if self.wall <= target { "met" } else { "MISSED" };
        println!("  {what:<52}{self}   at most {target:.2}: {verdict}");
    }
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>8.2} {:>9}", self.wall, format!("({:.2})", self.cpu))
    }
}

fn cpu_milliseconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

/// The best times of each of `count` contenders, which take turns.
pub fn race(count: usize, rounds: u32, mut time: impl FnMut(usize) -> Result<Times>) -> Result<Vec<Times>> {
    let mut best = vec![Times::NEVER; count];
    for round in 0..rounds as usize {
        // Each goes first in turn, so that none always finds the caches as the same other one left them.
        for contender in (0..count).map(|place| (place + round) % count) {
            best[contender] = best[contender].combine(time(contender)?, f64::min);
        }
    }
    Ok(best)
}
