//! The routing policy, all of it: where a module is loaded, where a launch may run, and where a run of launches should.
//! It is pure.

mod launch;
mod run;

use cuvee_binary::{KernelFacts, ModuleFacts};
pub use launch::{LaunchFacts, allowed};
pub use run::{RunFacts, choose};

use crate::profile::{Profile, Side, SideSet};

/// Whether the kernel may use image handles that only the Vulkan driver's own launches understand.
pub fn uses_drivers_images(profile: &Profile, kernel: &KernelFacts) -> bool {
    profile.image_handles == Some(Side::Native) && kernel.uses_images
}

/// Whether the kernel is expected to run in band, and so is given to the Vulkan driver as soon as it is made.
pub fn is_for_native(profile: &Profile, kernel: &KernelFacts) -> bool {
    profile.sides.contains(Side::Native) && (kernel.obstacle.is_none() || uses_drivers_images(profile, kernel))
}

/// The same for a module. `facts` is `None` if its code cannot be read, and then any kernel may use images.
pub fn has_kernel_for_native(profile: &Profile, facts: Option<&ModuleFacts>) -> bool {
    facts.map_or(profile.image_handles == Some(Side::Native), |facts| {
        facts.kernels.iter().any(|kernel| is_for_native(profile, kernel))
    })
}

/// Whether a module's variables are better off on CUDA: some kernel that reaches them needs CUDA, and none needs the
/// driver.
pub fn wants_variables_on_cuda(profile: &Profile, facts: Option<&ModuleFacts>) -> bool {
    facts.map_or(profile.image_handles != Some(Side::Native), |facts| {
        let tied = || facts.kernels.iter().filter(|kernel| kernel.reaches_variables);
        tied().any(|kernel| kernel.obstacle.is_some()) && !tied().any(|kernel| uses_drivers_images(profile, kernel))
    })
}

/// The one side for a module with writable variables, given the sides that its first launch allows.
pub fn side_for_variables(first_launch: SideSet, wants_cuda: bool) -> Option<Side> {
    first_launch.iter().min_by_key(|&side| wants_cuda != (side == Side::Cuda))
}
