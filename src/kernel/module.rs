//! A module, loaded on whichever sides its kernels need.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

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
    /// `None` if it has no writable variables, or is loaded on one side alone.
    variables: Option<Variables>,
}

/// Writable variables would drift apart in two copies of a module, so all its launches go where the first one went.
struct Variables {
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
        let variables = facts.is_none_or(|facts| facts.writable_variables).then(|| Variables {
            side: OnceLock::new(),
            wants_cuda: route::wants_variables_on_cuda(profile, facts).into(),
        });
        let shader = Err(Error::refused("the device does not run kernels as shaders"));
        let module = Self { sides: sides.clone(), api, code, native, cuda: Form::on_demand(), shader, variables };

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
        Ok(Self { sides: sides.clone(), api, code, native: native.map(Arc::new).into(), cuda, shader, variables: None })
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

    pub(super) fn has_variables(&self) -> bool {
        self.variables.is_some()
    }

    /// The side that has the module's variables, if it has any and a launch has settled where.
    #[inline]
    pub(super) fn variables_side(&self) -> Option<Side> {
        *self.variables.as_ref()?.side.get()?
    }

    /// The same, where a launch that allows these sides settles it if it is the first.
    #[inline]
    pub(super) fn settle_variables(&self, allowed: SideSet) -> Option<Side> {
        let Variables { side, wants_cuda } = self.variables.as_ref()?;
        *side.get_or_init(|| route::side_for_variables(allowed, wants_cuda.load(Relaxed)))
    }

    /// One of its kernels has turned out to need CUDA, which its PTX did not show.
    pub(super) fn prefer_variables_on_cuda(&self) {
        self.variables.iter().for_each(|variables| variables.wants_cuda.store(true, Relaxed));
    }
}
