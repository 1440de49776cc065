//! Modules of PTX, and kernels that are known to translate.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use cuvee_ptx::Features;
use cuvee_spirv::{BlockShape, Field, Options};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{
    BoundHeaps, HeapTable, ShaderSide, get_or_make,
    memory::{Buffer, HostUse},
    pipeline::{Pipeline, Resources},
    statistics::log_statistics,
};
use crate::{
    error::{Context, Error, Result},
    thread::on_stack_of,
    trace,
};

pub struct Module {
    side: Arc<ShaderSide>,
    ptx: cuvee_spirv::Module,
    /// Made with its first kernel, if it has variables.
    variables: Mutex<Option<Arc<Buffer>>>,
}

pub struct Kernel {
    side: Arc<ShaderSide>,
    name: String,
    /// No other kernel of the device has it.
    pub(super) number: u64,
    pub(super) translated: cuvee_spirv::Kernel,
    /// It uses images, and their handles may stand for places in descriptor heaps.
    heap_handles: bool,
    variables: Option<Arc<Buffer>>,
    pipelines: Mutex<FxHashMap<BlockShape, Arc<Pipeline>>>,
}

impl Module {
    pub fn new(side: &Arc<ShaderSide>, ptx: &str) -> Result<Self> {
        let ptx = translating(|| cuvee_spirv::Module::new(ptx).map_err(Error::refused))?;
        Ok(Self { side: side.clone(), ptx, variables: Mutex::default() })
    }

    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let (side, profile) = (self.side.clone(), &self.side.profile);
        let has = |feature| self.ptx.kernels().any(|info| info.name == name && info.features.contains(feature));
        let (multiplies, heap_handles) = (has(Features::MATRICES), profile.has_heaps && has(Features::IMAGES));
        let options = Options { loop_limit: profile.loop_limit, heap_handles, ..Options::default() };
        let translate = || {
            let target = if multiplies { side.matrices.target(&side) } else { &profile.support.target };
            cuvee_spirv::Kernel::new(&self.ptx, name, target, options).map_err(Error::refused)
        };
        let translated = translating(translate).context(format_args!("`{name}` cannot run as a shader"))?;
        let variables = (self.ptx.variable_bytes() > 0).then(|| get_or_make(&self.variables, || self.new_variables()));
        let variables = variables.transpose().context("allocating the module's variables")?;
        let number = side.kernels_made.fetch_add(1, Relaxed);
        Ok(Kernel {
            side,
            name: name.to_owned(),
            number,
            translated,
            heap_handles,
            variables,
            pipelines: Mutex::default(),
        })
    }

    fn new_variables(&self) -> Result<Buffer> {
        let (size, alignment) = (self.ptx.variable_bytes(), self.ptx.variable_alignment());
        let mut buffer = self.side.allocator.aligned_buffer(size, alignment, HostUse::Writes)?;
        self.ptx.initialize(buffer.address(), |offset, bytes| buffer.write(offset, bytes));
        Ok(buffer)
    }
}

impl Kernel {
    /// What a launch reads its handles through, if it does, while these heaps are bound.
    #[inline]
    pub fn heap_table(&self, bound: BoundHeaps) -> Result<Option<Arc<HeapTable>>> {
        let images = self.side.images.as_ref().filter(|_| self.heap_handles);
        images.map(|images| images.heap_table(bound, &self.side.allocator)).transpose()
    }

    /// It is made at the first launch with this shape. Threads take turns, so that each is made once.
    pub(super) fn pipeline(&self, shape: BlockShape) -> Result<Arc<Pipeline>> {
        let mut pipelines = self.pipelines.lock();
        if let Some(pipeline) = pipelines.get(&shape) {
            return Ok(pipeline.clone());
        }
        let _span = trace::span("module", format_args!("pipeline {}", self.name));
        let pipeline = Arc::new(translating(|| self.new_pipeline(shape))?);
        pipelines.insert(shape, pipeline.clone());
        Ok(pipeline)
    }

    fn new_pipeline(&self, shape: BlockShape) -> Result<Pipeline> {
        let (side, shader) = (&self.side, self.translated.shader(shape).map_err(Error::refused)?);
        tracing::debug!("`{}` is a shader of {} words for {shape:?}", self.name, shader.words.len());
        let uses = |field| shader.interface.uses(field);
        let reporter = || side.reports.reporter(&side.allocator, &self.name, self.translated.literals());
        let resources = Resources {
            variables: self.variables.clone(),
            scratch: uses(Field::Scratch).then(|| side.scratch(shader.interface.own_scratch_bytes)).transpose()?,
            reporter: uses(Field::Reports).then(reporter).transpose()?,
        };
        let pipeline =
            Pipeline::new(side.layout(shader.interface.uses_images)?, &side.profile.support, shader, resources)?;
        if side.profile.support.has_statistics() {
            // SAFETY: the device then has the feature, and every pipeline captures its statistics.
            unsafe { log_statistics(&side.next, pipeline.handle, &self.name) };
        }
        Ok(pipeline)
    }
}

/// The translator and the driver's compiler both recurse deeply. A panic there fails only the call that led to it.
fn translating<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    on_stack_of(cuvee_spirv::STACK_BYTES, || {
        catch_unwind(AssertUnwindSafe(work))
            .unwrap_or_else(|_| Err(Error::refused("an internal error in the translator")))
    })
}
