//! What a case is, and where it may run.

use std::fmt;

use anyhow::Result;
use cuvee_client::{Api, Route};
use serde::{Deserialize, Serialize};

use crate::context::{Context, Setup, Validation};

/// What runs the kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    /// The driver, without Cuvee.
    Native,
    Inband,
    /// In band for plain kernels, and CUDA for the rest.
    Auto,
    Cuda,
    Soft,
    Shader,
}

impl From<Route> for Target {
    fn from(route: Route) -> Self {
        match route {
            Route::Auto => Self::Auto,
            Route::Cuda => Self::Cuda,
            Route::Soft => Self::Soft,
            Route::Inband => Self::Inband,
            Route::Shader => Self::Shader,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Where a case may run. A GPU may be shared, and its Vulkan driver's own launch path hangs on kernels that CUDA
/// runs well, so each case states what it submits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Only valid, plain launches that end. Runs everywhere, natively too.
    Plain,
    /// Submits only valid, plain launches that end, but relies on Cuvee, for example to refuse others. Never native.
    Layer,
    /// Valid launches that are not plain. In band, the case expects a refusal and submits nothing. Never native.
    NotPlain,
    /// Valid launches that end, and `trap`. Only where no launch can take the driver's own path.
    Cuda,
    /// Bad image handles and coordinates, and queries that NVIDIA's compiler refuses. Only where Cuvee compiles them.
    Checked,
    /// Bad addresses, stuck barriers and overflows. Only on softcuda: a shader's bad address would crash a CPU driver's process.
    Soft,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Plain => "plain",
            Self::Layer => "layer",
            Self::NotPlain => "not_plain",
            Self::Cuda => "cuda",
            Self::Checked => "checked",
            Self::Soft => "soft",
        })
    }
}

impl Scope {
    /// Why a case of this scope must not run on `target`, if it must not.
    pub fn objection(self, target: Target) -> Option<&'static str> {
        match (self, target) {
            (Self::Plain, _) | (_, Target::Soft) => None,
            (Self::Layer, Target::Native) => Some("it checks Cuvee's own behaviour"),
            (Self::NotPlain, Target::Native) => Some("its kernel can hang the driver's own launch path"),
            (Self::Layer | Self::NotPlain, _) | (Self::Cuda, Target::Cuda | Target::Shader) => None,
            (Self::Checked, Target::Shader) => None,
            (Self::Checked, _) => Some("it needs a route that checks image handles: soft or shader"),
            (Self::Cuda, _) => {
                Some("it must stay off the driver's own launch path; use the cuda, soft or shader route")
            }
            (Self::Soft, _) => Some("it is safe only on softcuda"),
        }
    }
}

/// One check.
#[derive(Clone, Copy, Serialize)]
pub struct Case {
    /// The module path and the name of the case's function.
    #[serde(rename = "name", serialize_with = "serialize_name")]
    path: &'static str,
    /// The rule that the case checks.
    pub rule: &'static str,
    pub scope: Scope,
    /// The specification does not ask for this, though callers or Cuvee's manual do.
    pub beyond_specification: bool,
    /// A soak, which runs only on request.
    pub long: bool,
    #[serde(skip)]
    only_api: Option<Api>,
    #[serde(skip)]
    unvalidated: &'static [Validation],
    #[serde(skip)]
    pub(crate) environment: &'static [(&'static str, &'static str)],
    #[serde(skip)]
    pub(crate) body: fn(&Context) -> Result<()>,
}

/// Makes a `Case` that is named after its function: `case!(function, Scope, "rule")`.
macro_rules! case {
    ($body:ident, $scope:ident, $rule:literal) => {
        $crate::Case::new(concat!(module_path!(), "::", stringify!($body)), $crate::Scope::$scope, $rule, $body)
    };
}
pub(crate) use case;

fn name_in(path: &str) -> &str {
    path.split_once("cases::").map_or(path, |(_, name)| name)
}

fn serialize_name<S: serde::Serializer>(path: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(name_in(path))
}

/// The name, with a `+` if the case goes beyond the specification.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name(), if self.beyond_specification { " +" } else { "" })
    }
}

impl Case {
    pub(crate) const fn new(
        path: &'static str,
        scope: Scope,
        rule: &'static str,
        body: fn(&Context) -> Result<()>,
    ) -> Self {
        let beyond_specification = !matches!(scope, Scope::Plain);
        Self {
            path,
            rule,
            scope,
            beyond_specification,
            long: false,
            only_api: None,
            unvalidated: &[],
            environment: &[],
            body,
        }
    }

    /// Marks a plain case as going beyond the specification. Those of other scopes always do.
    pub(crate) const fn beyond(self) -> Self {
        Self { beyond_specification: true, ..self }
    }

    pub(crate) const fn long(self) -> Self {
        Self { long: true, ..self }
    }

    pub(crate) const fn only(self, api: Api) -> Self {
        Self { only_api: Some(api), ..self }
    }

    /// The case breaks a valid-usage rule on purpose, which validation would see from above Cuvee.
    pub(crate) const fn invalid(self) -> Self {
        Self { unvalidated: &[Validation::Above], ..self }
    }

    /// Validation would disturb the case from either side: it passes unknown structs down, or it takes measurements.
    pub(crate) const fn unvalidated(self) -> Self {
        Self { unvalidated: &[Validation::Above, Validation::Below], ..self }
    }

    /// Variables for the case's process.
    pub(crate) const fn environment(self, environment: &'static [(&'static str, &'static str)]) -> Self {
        Self { environment, ..self }
    }

    /// `group::behaviour`.
    pub fn name(&self) -> &'static str {
        name_in(self.path)
    }

    /// Whether the case can follow others in one process. Not if it may spoil CUDA, has settings, or takes measurements.
    pub(crate) fn can_share_a_process(&self) -> bool {
        let is_harmless = matches!(self.scope, Scope::Plain | Scope::Layer | Scope::NotPlain);
        is_harmless && self.environment.is_empty() && !self.long && !self.unvalidated.contains(&Validation::Below)
    }

    /// Why the case is skipped, if that is known without running it.
    pub fn objection(&self, setup: &Setup, target: Target) -> Option<String> {
        if let Some(api) = self.only_api.filter(|&api| api != setup.api) {
            return Some(format!("it applies only to {}", api.extension().to_string_lossy()));
        }
        if setup.validation.is_some_and(|side| self.unvalidated.contains(&side)) {
            return Some("the validation layer would object to the case itself, or disturb it".into());
        }
        self.scope.objection(target).map(Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::{Scope, Target};

    fn scopes_on(target: Target) -> Vec<Scope> {
        let scopes = [Scope::Plain, Scope::Layer, Scope::NotPlain, Scope::Cuda, Scope::Soft];
        scopes.into_iter().filter(|scope| scope.objection(target).is_none()).collect()
    }

    #[test]
    fn only_plain_cases_run_natively() {
        assert_eq!(scopes_on(Target::Native), [Scope::Plain]);
    }

    #[test]
    fn traps_never_run_where_a_launch_could_go_in_band() {
        for target in [Target::Inband, Target::Auto] {
            assert_eq!(scopes_on(target), [Scope::Plain, Scope::Layer, Scope::NotPlain]);
        }
    }

    #[test]
    fn broken_kernels_run_on_softcuda_alone() {
        assert_eq!(scopes_on(Target::Cuda), [Scope::Plain, Scope::Layer, Scope::NotPlain, Scope::Cuda]);
        assert_eq!(scopes_on(Target::Shader), scopes_on(Target::Cuda));
        assert_eq!(scopes_on(Target::Soft).len(), 5);
    }
}
