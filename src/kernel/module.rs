//! A module, loaded on whichever sides its kernels need.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use rustc_hash::FxHashMap;

use super::{code::Code, form::Form};
use crate::{
    chain::Chain,
    driver::Api,
    error::{Context, Error, Result},
    profile::{Side, SideSet},
    route,
    side::{Sides, cuda, native, shader},
    thread::on_large_stack,
    trace,
};

pub struct Module {
    pub(super) sides: Arc<Sides>,
    /// The extension by which the program made it.
    pub(super) api: Api,
    pub(super) code: Code,
    pub(super) native: Form<Arc<native::Module>>,
    cuda: Form<Arc<cuda::Module>>,
    pub(super) shader: Result<shader::Module>,
    pub(super) variables: Variables,
    /// What CUDA has told of its plain kernels with no context, by name.
    examined: OnceLock<FxHashMap<String, cuda::Compiled>>,
}

/// Writable variables would drift apart in two copies of a module, so all launches that can reach them go where the first
/// of those went.
#[derive(Default)]
pub(super) struct Variables {
    side: OnceLock<Option<Side>>,
    wants_cuda: AtomicBool,
}

impl Module {
    /// `data` is PTX, a cubin, a fatbin or a cache blob, and `chain` is that of the create info.
    pub fn new(sides: &Arc<Sides>, api: Api, data: &[u8], mut chain: Chain) -> Result<Self> {
        let _span = trace::span("module", format_args!("module of {} bytes", data.len()));
        let code = on_large_stack(|| Code::prepare(sides, data))?;
        if let Some(shaders) = &sides.shader {
            return Self::beside_shaders(sides, shaders, api, code, chain);
        }
        let (profile, facts) = (&sides.profile, code.facts.as_ref().ok());
        let (is_for_native, falls_back) =
            (route::has_kernel_for_native(profile, facts), profile.falls_back_to_driver(api));

        // The driver may yet be asked for a module that is not meant for it. The program's chain cannot wait until then.
        let native = match is_for_native || (falls_back && !chain.is_empty()) {
            true => {
                let loaded = sides.native()?.load(api, &code.binary()?, &mut chain);
                Form::from(loaded.map(Arc::new).context("the Vulkan driver has refused its module"))
            }
            false => Form::on_demand(),
        };
        let variables =
            Variables { side: OnceLock::new(), wants_cuda: route::wants_variables_on_cuda(profile, facts).into() };
        let shader = Err(Error::refused("the device does not run kernels as shaders"));
        let (cuda, examined) = (Form::on_demand(), OnceLock::new());
        let module = Self { sides: sides.clone(), api, code, native, cuda, shader, variables, examined };

        // A bad module is refused now, and by CUDA, since the Vulkan driver does not say what is wrong with one.
        match module.native.reason() {
            None if is_for_native => {}
            None if falls_back && sides.cuda()?.start().is_err() => {}
            None => drop(module.on_cuda()?),
            Some(refusal) => {
                tracing::debug!("{refusal}");
                module.on_cuda()?;
                if !profile.sides.contains(Side::Cuda) {
                    return Err(refusal.clone())
                        .context("CUDA takes it, but CUVEE_ROUTE is inband and the Vulkan driver does not");
                }
            }
        }
        Ok(module)
    }

    /// A module is the driver's if that takes its machine code, as it would without the layer, and otherwise translated.
    fn beside_shaders(
        sides: &Arc<Sides>,
        shaders: &Arc<shader::ShaderSide>,
        api: Api,
        code: Code,
        mut chain: Chain,
    ) -> Result<Self> {
        let native = match &sides.native {
            Some(native) if code.has_machine_code() => {
                native.load(api, &code.binary()?, &mut chain).context("the Vulkan driver has refused its module")
            }
            _ => Err(Error::refused("its module has no machine code")),
        };
        let shader = match &native {
            Ok(_) => Err(Error::refused("the Vulkan driver has taken its module's machine code")),
            Err(_) => Ok(code.load_as_shaders(shaders, sides.profile.sm)?),
        };
        let cuda = Form::Impossible(Error::refused("the device has no CUDA driver"));
        let (native, (variables, examined)) = (native.map(Arc::new).into(), Default::default());
        Ok(Self { sides: sides.clone(), api, code, native, cuda, shader, variables, examined })
    }

    /// The blob for `vkGetCudaModuleCacheNV`.
    pub fn cache(&self) -> Vec<u8> {
        self.code.cache(&self.sides)
    }

    pub(super) fn native(&self) -> Result<&Arc<native::Module>> {
        let load = || self.sides.native()?.load(self.api, &self.code.binary()?, &mut Chain::default()).map(Arc::new);
        self.native.get_or_compile(load)
    }

    pub(super) fn on_cuda(&self) -> Result<&Arc<cuda::Module>> {
        self.cuda.get_or_compile(|| self.code.load_on(self.sides.cuda()?).map(Arc::new))
    }

    /// What CUDA makes of a kernel that is meant for the Vulkan driver, if that can be learnt without starting a context.
    pub(super) fn examine(&self, name: &str) -> Option<&cuda::Compiled> {
        let examine = || {
            let facts = self.code.facts.as_ref().map_err(Error::clone)?;
            let kernels = facts.kernels.iter().filter(|kernel| route::is_for_native(&self.sides.profile, kernel));
            self.sides.cuda()?.examine(&self.code.binary()?, kernels.map(|kernel| kernel.name.clone()).collect())
        };
        // Whatever has gone wrong, loading the module in a context will say more.
        let explain = |error: &Error| tracing::debug!("a module is examined in a context, since {error}");
        self.examined.get_or_init(|| examine().inspect_err(explain).unwrap_or_default()).get(name)
    }
}

impl Variables {
    /// The side that has them, if a launch has settled where.
    #[inline]
    pub fn side(&self) -> Option<Side> {
        *self.side.get()?
    }

    /// The same, where a launch that allows these sides settles it if it is the first.
    #[inline]
    pub fn settle(&self, allowed: SideSet) -> Option<Side> {
        *self.side.get_or_init(|| route::side_for_variables(allowed, self.wants_cuda.load(Relaxed)))
    }

    /// A kernel that reaches them has turned out to need CUDA, which its PTX did not show.
    pub fn prefer_cuda(&self) {
        self.wants_cuda.store(true, Relaxed);
    }
}
