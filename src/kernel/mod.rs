//! Modules and their kernels. Each holds, for each side, its compiled form or the reason why there is none.

mod bad_launch;
mod bounds;
mod code;
mod form;
mod module;
mod signature;

use std::{
    ffi::{CStr, CString},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use cuvee_binary::{KernelFacts, Obstacle, Param};

pub use self::{bad_launch::BadLaunch, module::Module, signature::Signature};
use self::{bounds::Bounds, form::Form};
use crate::{
    error::{Error, Result},
    launch::Geometry,
    next::Piece,
    profile::{Side, SideSet},
    route::{self, LaunchFacts},
    side::{Sides, cuda, native, shader},
    trace,
};

/// What the extensions call a function.
pub struct Kernel {
    pub signature: Signature,
    pub bounds: Bounds,
    /// From the module's code, with what CUDA has added. Its parameters have moved to the signature.
    facts: KernelFacts,
    c_name: CString,
    /// What routing says of a launch that has no need of its own. It is empty if that is refused, or depends on more.
    usual_sides: SideSet,
    native: Form<native::Kernel>,
    cuda: Form<Arc<cuda::Kernel>>,
    shader: Result<shader::Kernel>,
    module: Arc<Module>,
}

type Forms = (Form<native::Kernel>, Form<Arc<cuda::Kernel>>, Result<shader::Kernel>);

impl Kernel {
    pub fn new(module: Arc<Module>, name: &CStr) -> Result<Self> {
        let (sides, mut facts) = (module.sides.clone(), module.code.kernel_facts(&name.to_string_lossy())?);
        let _span = trace::span("module", format_args!("function {}", facts.name));
        let profile = &sides.profile;
        if profile.shader.is_some() {
            return Self::beside_shaders(module, name, facts);
        }
        let is_for_native =
            |facts: &KernelFacts| module.native.reason().is_none() && route::is_for_native(profile, facts);

        // Machine code says all that a launch in band needs. PTX does not show whether its registers spill, so CUDA has to
        // compile it. Neither takes a context.
        let (mut bounds, mut on_cuda) = (Bounds::new(profile.limits, &facts), Form::on_demand());
        let mut is_known = facts.registers.is_some();
        if !is_known
            && is_for_native(&facts)
            && let Some(compiled) = module.examine(&facts.name)
        {
            learn_from_cuda(&module, compiled, &mut facts, &mut bounds)?;
            is_known = true;
        }
        if !is_known || !is_for_native(&facts) {
            match load_on_cuda(&module, name, &facts) {
                Ok(loaded) => {
                    learn_from_cuda(&module, &loaded.function.compiled, &mut facts, &mut bounds)?;
                    on_cuda = Ok(loaded).into();
                }
                Err(error) if can_do_without_cuda(&module, &facts) => on_cuda = Form::Impossible(error),
                Err(error) => return Err(error),
            }
        }

        let native = match module.native.reason() {
            Some(reason) => Form::Impossible(reason.clone()),
            None if is_for_native(&facts) => Ok(module.native()?.kernel(name)?).into(),
            None => Form::on_demand(),
        };
        if !is_for_native(&facts) && profile.sides.contains(Side::Cuda) && on_cuda.reason().is_none() {
            sides.cuda()?.share_memory()?;
            sides.has_kernel_that_cuts.store(true, Relaxed);
            if facts.reaches_variables {
                module.variables.prefer_cuda();
            }
        }
        let shader = Err(Error::refused("the device does not run kernels as shaders"));
        Ok(Self::assemble(module, name, facts, bounds, (native, on_cuda, shader)))
    }

    /// It goes to the one side that has its module.
    fn beside_shaders(module: Arc<Module>, name: &CStr, mut facts: KernelFacts) -> Result<Self> {
        let profile = &module.sides.profile;
        // There is only one copy of its variables.
        facts.reaches_variables = false;
        module.code.facts.as_ref().map_err(Error::clone)?;
        let (native, shader) = match &module.shader {
            Ok(_) if route::uses_drivers_images(profile, &facts) => {
                return Err(Error::refused(format!(
                    "`{}` cannot run as a shader, since it uses the Vulkan driver's image handles; set CUVEE_ROUTE=shader",
                    facts.name
                )));
            }
            Ok(translated) => (module.native().and_then(|it| it.kernel(name)), Ok(translated.kernel(&facts.name)?)),
            Err(reason) => (Ok(module.native()?.kernel(name)?), Err(reason.clone())),
        };
        let bounds = Bounds::new(profile.limits, &facts);
        let cuda = Form::Impossible(Error::refused("the device has no CUDA driver"));
        Ok(Self::assemble(module, name, facts, bounds, (native.into(), cuda, shader)))
    }

    fn assemble(module: Arc<Module>, name: &CStr, mut facts: KernelFacts, bounds: Bounds, forms: Forms) -> Self {
        let (signature, c_name) = (Signature::new(std::mem::take(&mut facts.params)), name.to_owned());
        let (usual_sides, (native, cuda, shader)) = (SideSet::default(), forms);
        let mut kernel = Self { signature, bounds, facts, c_name, usual_sides, native, cuda, shader, module };
        if !kernel.facts.reaches_variables {
            kernel.usual_sides = kernel.route(0, false, None).unwrap_or_default();
        }
        kernel
    }

    pub fn name(&self) -> &str {
        &self.facts.name
    }

    pub fn belongs_to(&self, sides: &Arc<Sides>) -> bool {
        Arc::ptr_eq(&self.module.sides, sides)
    }

    /// The sides that can run this launch. There is at least one.
    #[inline]
    pub fn sides_for(&self, geometry: &Geometry, arguments: &[u8], inherits_condition: bool) -> Result<SideSet> {
        if self.usual_sides == Side::Shader.into() {
            return Ok(self.usual_sides);
        }
        let cuda = self.module.sides.cuda.as_ref();
        match cuda.and_then(|cuda| cuda.memories.unreachable.find_in(arguments)) {
            None if geometry.shared == 0 && !inherits_condition && !self.usual_sides.is_empty() => Ok(self.usual_sides),
            unreachable => self.route(geometry.shared, inherits_condition, unreachable.as_deref()),
        }
    }

    #[inline(never)]
    fn route(&self, dynamic_shared: u32, inherits_condition: bool, unreachable: Option<&str>) -> Result<SideSet> {
        let profile = &self.module.sides.profile;
        let variables = Some(&self.module.variables).filter(|_| self.facts.reaches_variables);
        let mut launch = LaunchFacts {
            obstacle: self.facts.obstacle.as_ref(),
            shared: dynamic_shared.saturating_add(self.bounds.static_shared),
            native_shared_limit: profile.native.as_ref().map_or(0, |native| native.shared_limit),
            inherits_condition,
            uses_drivers_images: route::uses_drivers_images(profile, &self.facts),
            unreachable,
            variables: variables.and_then(|variables| variables.side()),
            not_compiled: [self.native.reason(), self.cuda.reason(), self.shader.as_ref().err()],
            falls_back_to_driver: profile.falls_back_to_driver(self.module.api),
        };
        let mut allowed = route::allowed(profile.sides, &launch);
        if let (None, Ok(first)) = (launch.variables, &allowed)
            && let Some(settled) = variables.and_then(|variables| variables.settle(*first))
        {
            launch.variables = Some(settled);
            allowed = route::allowed(profile.sides, &launch);
        }
        allowed.map_err(Error::refused)
    }

    #[inline]
    pub fn native(&self) -> Result<&native::Kernel> {
        self.native.get_or_compile(|| self.module.native()?.kernel(&self.c_name))
    }

    #[inline]
    pub fn launch_natively(&self, piece: Piece, geometry: Geometry, arguments: &[u8]) -> Result<()> {
        self.native().map(|kernel| kernel.launch(piece, geometry, self.signature.params(), arguments))
    }

    #[inline]
    pub fn as_shader(&self) -> Result<&shader::Kernel> {
        self.shader.as_ref().map_err(Error::clone)
    }

    pub fn on_cuda(&self) -> Result<&Arc<cuda::Kernel>> {
        self.cuda.get_or_compile(|| load_on_cuda(&self.module, &self.c_name, &self.facts))
    }
}

/// A program that runs without the layer must not fail for a driver that it never asked for. But a kernel that is not
/// meant for the Vulkan driver is left to it only if CUDA cannot start, and not if CUDA has found fault with the kernel.
fn can_do_without_cuda(module: &Module, facts: &KernelFacts) -> bool {
    let Sides { profile, cuda, .. } = &*module.sides;
    let has_signature = module.code.facts.is_ok();
    profile.falls_back_to_driver(module.api)
        && has_signature
        && module.native.reason().is_none()
        && (route::is_for_native(profile, facts) || cuda.as_ref().is_none_or(|cuda| cuda.start().is_err()))
}

fn load_on_cuda(module: &Module, name: &CStr, facts: &KernelFacts) -> Result<Arc<cuda::Kernel>> {
    let may_print = facts.obstacle.is_some() && module.code.may_print;
    module.sides.cuda()?.kernel(module.on_cuda()?, name, facts, may_print).map(Arc::new)
}

/// CUDA has compiled the kernel, and its word is final.
fn learn_from_cuda(
    module: &Module,
    compiled: &cuda::Compiled,
    facts: &mut KernelFacts,
    bounds: &mut Bounds,
) -> Result<()> {
    (bounds.max_threads, bounds.cluster, bounds.static_shared) =
        (compiled.max_threads, compiled.cluster, compiled.static_shared);
    if compiled.local_bytes > 0 {
        facts.obstacle.get_or_insert(Obstacle::LocalMemory { bytes: compiled.local_bytes });
    }
    // Where the two signatures agree, ours is kept, since it has the types' names.
    let place = |param: &Param| (param.offset, param.size);
    match &compiled.params {
        Some(params) if !params.iter().map(place).eq(facts.params.iter().map(place)) => facts.params = params.clone(),
        Some(_) => {}
        // An old driver does not say, so the kernel has no signature unless its code could be read.
        None => drop(module.code.facts.as_ref().map_err(Error::clone)?),
    }
    Ok(())
}
