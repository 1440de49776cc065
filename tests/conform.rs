//! The cases of `cuvee conform`, as tests: through each extension, with validation below the layer, and on a
//! stand-in layer that adds a second queue and a newer command to the driver. A refusal is reported as ignored if
//! `crates/conform/refusals` expects it, and otherwise fails.
//!
//! `scripts/with-vulkan cargo test` provides the validation layer. Without it, that suite is reported as ignored.

mod harness;

use std::env;
use std::process::{Command, ExitCode};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use cuvee_client::{Api, vk};
use cuvee_conform::{CHILD_OPTION, Case, Runner, Setup, VALIDATION_LAYER, Validation};
use libtest_mimic::{Arguments, Completion, Trial};

use crate::harness::{Display, Installation};

/// One way to run the cases whose names start with one of `groups`.
struct Suite {
    name: &'static str,
    setup: Setup,
    groups: &'static [&'static str],
    /// Why it cannot run here.
    obstacle: Option<String>,
}

fn suites(installation: &Installation) -> [Suite; 4] {
    let setup = Setup { api: Api::Nv, native: false, device: None, validation: None, layers_below: vec![], seed: 1 };
    let suite = |name, setup| Suite { name, setup, groups: &[""], obstacle: None };
    let stand_in = installation.add_test_layer("stand_in");
    [
        suite("nv", setup.clone()),
        suite("nvx", Setup { api: Api::Nvx, ..setup.clone() }),
        Suite {
            obstacle: (!has_validation_layer()).then(|| "Khronos's validation layer 1.4 is not installed".into()),
            ..suite("validated", Setup { validation: Some(Validation::Below), ..setup.clone() })
        },
        Suite {
            groups: &["submission::", "threads::", "faults::trap_releases", "versions::"],
            obstacle: stand_in.as_ref().err().map(ToString::to_string),
            // The stand-in layer cannot serve a GPU.
            ..suite(
                "stand_in",
                Setup { device: Some("llvmpipe".into()), layers_below: stand_in.into_iter().collect(), ..setup },
            )
        },
    ]
}

fn main() -> Result<ExitCode> {
    if let [_, option, job] = &env::args().collect::<Vec<_>>()[..]
        && option == CHILD_OPTION
    {
        return cuvee_conform::serve(job);
    }
    let arguments = Arguments::from_args();
    let (installation, display) = (Installation::new()?, Display::start());
    let mut trials = Vec::new();
    for Suite { name, setup, groups, obstacle } in suites(&installation) {
        let mut environment = installation.environment(setup.validation.is_none());
        environment.extend(display.as_ref().map(|display| ("DISPLAY", display.name.clone().into())));
        let program = env::current_exe()?;
        let command = move || {
            let mut command = Command::new(&program);
            command.envs(environment.iter().cloned());
            command
        };
        let runner = Arc::new(LazyLock::new(move || Runner::new(setup, Duration::from_secs(120), command)));
        let is_chosen = |case: &&Case| !case.long && groups.iter().any(|group| case.name().starts_with(group));
        for case in cuvee_conform::all_cases().filter(is_chosen) {
            let (runner, obstacle) = (runner.clone(), obstacle.clone());
            trials.push(Trial::ignorable_test(format!("{name}::{}", case.name()), move || {
                if let Some(obstacle) = obstacle {
                    return Ok(Completion::ignored_with(obstacle));
                }
                let skip = Result::as_ref(&runner).map_err(|error| format!("{error:#}"))?.test(case)?;
                Ok(skip.map_or(Completion::Completed, Completion::ignored_with))
            }));
        }
    }
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

/// Older releases do not know the extension.
fn has_validation_layer() -> bool {
    // SAFETY: a global query with no preconditions.
    let layers =
        cuvee_client::entry().ok().and_then(|entry| unsafe { entry.enumerate_instance_layer_properties() }.ok());
    let is_recent = |layer: &vk::LayerProperties| layer.spec_version >= vk::make_api_version(0, 1, 4, 0);
    layers.iter().flatten().any(|layer| layer.layer_name_as_c_str() == Ok(VALIDATION_LAYER) && is_recent(layer))
}
