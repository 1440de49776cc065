//! The sides on which one launch may run.

use std::fmt::{self, Display};

use cuvee_binary::Obstacle;

use crate::{
    error::Error,
    profile::{Side, SideSet},
};

#[derive(Clone, Copy, Default)]
pub struct LaunchFacts<'a> {
    pub obstacle: Option<&'a Obstacle>,
    /// Static and dynamic shared memory, and what the driver's own path allows.
    pub shared: u32,
    pub native_shared_limit: u32,
    /// It is in a secondary buffer that may run under conditional rendering, which only a cut can lift.
    pub inherits_condition: bool,
    /// It may use image handles that the Vulkan driver made.
    pub uses_drivers_images: bool,
    /// Why CUDA cannot reach one of its pointers.
    pub unreachable: Option<&'a str>,
    /// The side that has its module's writable variables, if it can reach them.
    pub variables: Option<Side>,
    /// For each of [`Side::ALL`], why the kernel has no compiled form there.
    pub not_compiled: [Option<&'a Error>; Side::ALL.len()],
    /// See `Profile::falls_back_to_driver`.
    pub falls_back_to_driver: bool,
}

/// Why a launch cannot run on some side.
#[derive(Clone, Copy)]
enum Objection<'a> {
    NotPlain(&'a Obstacle),
    SharedMemory { bytes: u32, limit: u32 },
    InheritedCondition,
    DriversImages,
    Unreachable(&'a str),
    Variables(Side),
    NotCompiled(&'a Error),
}

/// Those of the device's sides that can run the launch. If there is none, each side's reason.
#[inline]
pub fn allowed(device: SideSet, launch: &LaunchFacts) -> Result<SideSet, String> {
    let allowed: SideSet = device.iter().filter(|&side| objection(side, launch).is_none()).collect();
    if !allowed.is_empty() {
        Ok(allowed)
    } else if goes_to_driver_anyway(launch) {
        Ok(Side::Native.into())
    } else {
        Err(refusal(device, launch))
    }
}

#[inline]
fn objection<'a>(side: Side, launch: &LaunchFacts<'a>) -> Option<Objection<'a>> {
    let (bytes, limit) = (launch.shared, launch.native_shared_limit);
    let own = match side {
        Side::Native => (launch.obstacle.map(Objection::NotPlain))
            .or((bytes > limit).then_some(Objection::SharedMemory { bytes, limit }))
            .or(launch.inherits_condition.then_some(Objection::InheritedCondition)),
        Side::Cuda => (launch.unreachable.map(Objection::Unreachable))
            .or(launch.uses_drivers_images.then_some(Objection::DriversImages)),
        Side::Shader => launch.uses_drivers_images.then_some(Objection::DriversImages),
    };
    own.or(launch.not_compiled[side as usize].map(Objection::NotCompiled))
        .or(launch.variables.filter(|&holder| holder != side).map(Objection::Variables))
}

/// A program that works without the layer gets what it would get without it, even a launch that is not plain. But the
/// driver's copy of a module would have other variables than CUDA's.
#[cold]
fn goes_to_driver_anyway(launch: &LaunchFacts) -> bool {
    let is_loadable = launch.not_compiled[Side::Native as usize].is_none();
    // Variables alone never excuse a launch that is past one of the driver's stated limits.
    let is_past_limits = launch.shared > launch.native_shared_limit || launch.inherits_condition;
    let is_excused = !is_past_limits || !matches!(objection(Side::Cuda, launch), Some(Objection::Variables(_)));
    launch.falls_back_to_driver && is_loadable && is_excused && launch.variables != Some(Side::Cuda)
}

#[cold]
fn refusal(device: SideSet, launch: &LaunchFacts) -> String {
    let reason = |side: Side| {
        let objection = objection(side, launch)?;
        Some(match objection {
            Objection::NotPlain(_) | Objection::SharedMemory { .. } | Objection::InheritedCondition => {
                format!("it is not plain enough to run in band, since {objection}")
            }
            _ => format!("it cannot run {}, since {objection}", side.place()),
        })
    };
    let mut reasons: Vec<_> = device.iter().filter_map(reason).collect();
    if device.contains(Side::Shader) {
        return reasons.join(", and ");
    }
    if !device.contains(Side::Cuda) {
        reasons.push("CUVEE_ROUTE is inband".into());
    }
    let would_run_on_cuda = launch.unreachable.is_none() && launch.not_compiled[Side::Cuda as usize].is_none();
    reasons.join(", and ") + if would_run_on_cuda { "; set CUVEE_ROUTE=cuda" } else { "" }
}

impl Display for Objection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotPlain(obstacle) => write!(f, "the kernel {obstacle}"),
            Self::SharedMemory { bytes, limit } => {
                write!(f, "it takes {bytes} bytes of shared memory, more than {limit}")
            }
            Self::InheritedCondition => f.write_str("its command buffer inherits conditional rendering"),
            Self::DriversImages => f.write_str("it uses the Vulkan driver's image handles"),
            Self::Unreachable(reason) => f.write_str(reason),
            Self::Variables(holder) => write!(f, "its module's variables are {}", holder.place()),
            Self::NotCompiled(error) => error.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routes() -> [SideSet; 3] {
        [[Side::Native, Side::Cuda].into_iter().collect(), Side::Native.into(), Side::Cuda.into()]
    }

    fn plain() -> LaunchFacts<'static> {
        LaunchFacts { shared: 49_152, native_shared_limit: 49_152, ..Default::default() }
    }

    fn not_plain() -> [LaunchFacts<'static>; 3] {
        [
            LaunchFacts { inherits_condition: true, ..plain() },
            LaunchFacts { obstacle: Some(&Obstacle::Clusters), ..plain() },
            LaunchFacts { shared: 49_153, ..plain() },
        ]
    }

    #[test]
    fn a_plain_launch_takes_any_side_that_the_device_has() {
        assert_eq!(routes().map(|sides| allowed(sides, &plain()).unwrap()), routes());
    }

    #[test]
    fn a_launch_that_is_not_plain_goes_to_cuda_or_is_refused_with_each_sides_reason() {
        let [auto, native, cuda] = routes();
        for (launch, cause) in not_plain().into_iter().zip(["conditional rendering", "clusters", "49153 bytes"]) {
            assert_eq!(allowed(auto, &LaunchFacts { falls_back_to_driver: true, ..launch }), Ok(cuda));
            assert!(allowed(native, &launch).unwrap_err().contains(cause));
            let refusal = allowed(auto, &LaunchFacts { unreachable: Some("sparse"), ..launch }).unwrap_err();
            assert!(refusal.contains(cause) && refusal.contains("on CUDA, since sparse"), "{refusal}");
        }
    }

    #[test]
    fn what_cuda_cannot_run_goes_to_the_driver_if_it_would_without_the_layer() {
        let ([auto, native, _], no_context) = (routes(), Error::refused("no context"));
        for launch in not_plain() {
            for launch in [
                LaunchFacts { unreachable: Some("sparse"), ..launch },
                LaunchFacts { uses_drivers_images: true, ..launch },
                LaunchFacts { not_compiled: [None, Some(&no_context), None], ..launch },
            ] {
                let fallback = LaunchFacts { falls_back_to_driver: true, ..launch };
                assert!(allowed(auto, &launch).is_err());
                assert_eq!(allowed(auto, &fallback), Ok(native));
                assert!(allowed(auto, &LaunchFacts { variables: Some(Side::Cuda), ..fallback }).is_err());
            }
        }
    }

    #[test]
    fn a_module_with_variables_stays_on_its_side() {
        let [auto, native, _] = routes();
        for side in auto.iter() {
            assert_eq!(allowed(auto, &LaunchFacts { variables: Some(side), ..plain() }), Ok(side.into()));
        }
        let in_band = |launch| LaunchFacts { variables: Some(Side::Native), falls_back_to_driver: true, ..launch };
        assert_eq!(not_plain().map(|launch| allowed(auto, &in_band(launch)).ok()), [None, Some(native), None]);
    }
}
