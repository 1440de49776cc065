//! What a case is given: the way to its instance and device, and the messages that they send.

use std::ffi::{CStr, CString};
use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, bail, ensure};
use cuvee_client::ash::nvx::image_view_handle;
use cuvee_client::{
    Adapter, Api, Device, DeviceOptions, Instance, InstanceOptions, LAYER_NAME, Message, Messages, result_of, vk,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::support::{Rig, expect_lost, mentions, refused, require, skip};
use crate::{Form, Scope, Target};

pub const VALIDATION_LAYER: &CStr = c"VK_LAYER_KHRONOS_validation";

/// Where Khronos's validation layer sits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Validation {
    /// Between the case and Cuvee, where it checks the case.
    Above,
    /// Between Cuvee and the driver, where it checks what Cuvee sends down.
    Below,
}

/// The choices that hold for a whole run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    #[serde(with = "api_name")]
    pub api: Api,
    /// Judges the driver, without Cuvee.
    pub native: bool,
    /// An index, or part of a name.
    pub device: Option<String>,
    pub validation: Option<Validation>,
    /// Further layers, next to the driver, such as one that injects faults.
    pub layers_below: Vec<CString>,
    /// For the random cases.
    pub seed: u64,
}

mod api_name {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(api: &super::Api, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(api)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<super::Api, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(Error::custom)
    }
}

/// The device under test.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    /// Its place in the loader's list, which finds it again even where a case hides the extension.
    pub index: usize,
    pub name: String,
    pub driver: String,
    pub route: Target,
    /// Whether the Vulkan driver runs on the CPU.
    pub cpu: bool,
    /// Whether Cuvee is there as the ICD shim, and not as a layer.
    pub shim: bool,
}

impl Setup {
    fn instance_options(&self) -> InstanceOptions {
        // Only the application's own list fixes the order of layers on every loader.
        let layers = match self.validation {
            None => vec![],
            Some(_) if self.native => vec![VALIDATION_LAYER],
            Some(Validation::Above) => vec![VALIDATION_LAYER, LAYER_NAME],
            Some(Validation::Below) => vec![LAYER_NAME, VALIDATION_LAYER],
        };
        let layers = layers.into_iter().map(CString::from).chain(self.layers_below.clone()).collect();
        InstanceOptions { layers, ..InstanceOptions::default() }
    }

    fn target_of(&self, adapter: &Adapter) -> Result<Target> {
        let name = adapter.name();
        match adapter.layer_status()? {
            None if self.native => Ok(Target::Native),
            None => bail!("the Vulkan loader did not load Cuvee's layer"),
            Some(_) if self.native => bail!("Cuvee's layer is loaded; unset VK_INSTANCE_LAYERS and CUVEE_ENABLE"),
            Some(status) => {
                status.route.map(Into::into).with_context(|| format!("{name} has no route: {}", status.detail))
            }
        }
    }

    /// Finds the device to test.
    pub(crate) fn probe(&self) -> Result<Subject> {
        let instance = Instance::new(&self.instance_options())?;
        let adapter = instance.adapter(self.device.as_deref())?;
        let (name, route) = (adapter.name(), self.target_of(&adapter)?);
        let other = if self.api == Api::Nv { Api::Nvx } else { Api::Nv };
        let hint = if adapter.offers_api(other) { format!("; try --api {other}") } else { String::new() };
        ensure!(adapter.offers_api(self.api), "{name} does not offer {}{hint}", self.api.extension().to_string_lossy());
        let index =
            instance.adapters()?.iter().position(|it| it.handle == adapter.handle).context("the device left")?;
        let driver: vk::PhysicalDeviceDriverProperties<'_> = adapter.query();
        let driver = driver.driver_info_as_c_str().unwrap_or_default().to_string_lossy().into_owned();
        // SAFETY: listing layers has no preconditions.
        let layers = unsafe { instance.entry().enumerate_instance_layer_properties() }?;
        let shim = !self.native && !layers.iter().any(|layer| layer.layer_name_as_c_str() == Ok(LAYER_NAME));
        Ok(Subject { index, name, driver, route, cpu: adapter.is_cpu(), shim })
    }
}

pub(crate) struct Context {
    pub api: Api,
    pub target: Target,
    pub setup: Setup,
    /// Of the case that is running.
    pub scope: Scope,
    index: usize,
    messages: Arc<Messages>,
    /// Made on first use, so that a case can also start with no instance alive.
    instance: OnceLock<Instance>,
    /// In a batch, the usual device, which passes from case to case.
    shared_device: Option<Mutex<Option<Device>>>,
    /// Validation errors that were set aside while a case read Cuvee's messages.
    violations: Mutex<Vec<Message>>,
    note: Mutex<Vec<String>>,
    forms: Mutex<Vec<Form>>,
}

impl Context {
    pub fn new(setup: Setup, subject: &Subject, is_batch: bool) -> Self {
        Self {
            api: setup.api,
            target: subject.route,
            setup,
            scope: Scope::Soft,
            shared_device: is_batch.then(Mutex::default),
            index: subject.index,
            messages: Arc::default(),
            instance: OnceLock::new(),
            violations: Mutex::default(),
            note: Mutex::default(),
            forms: Mutex::default(),
        }
    }

    /// Options for an instance of the case's own, with the run's layers and messenger.
    pub fn instance_options(&self) -> InstanceOptions {
        InstanceOptions { messages: self.messages.clone(), ..self.setup.instance_options() }
    }

    /// The device under test, on a new instance.
    pub fn adapter_with(&self, options: &InstanceOptions) -> Result<Adapter> {
        Instance::new(options)?.adapter(Some(&self.index.to_string()))
    }

    /// The device under test, on the case's usual instance.
    pub fn adapter(&self) -> Result<Adapter> {
        let instance = match self.instance.get() {
            Some(instance) => instance,
            None => {
                let instance = Instance::new(&self.instance_options())?;
                self.instance.get_or_init(|| instance)
            }
        };
        instance.adapter(Some(&self.index.to_string()))
    }

    pub fn device_options(&self) -> DeviceOptions {
        DeviceOptions::new(self.api)
    }

    /// Ends the case unless the device has something that Cuvee supplies. Only a driver alone may simply lack it.
    pub fn require_supplied(&self, is_there: bool, reason: impl Display) -> Result<()> {
        if is_there || self.target == Target::Native { require(is_there, reason) } else { Err(refused(reason)) }
    }

    /// Opens the device, or ends the case if an extension is missing.
    pub fn device_with(
        &self,
        options: &DeviceOptions,
        more: &mut [&mut dyn vk::ExtendsDeviceCreateInfo],
    ) -> Result<Device> {
        let adapter = self.adapter()?;
        for name in &options.extensions {
            let (is_there, reason) = (adapter.offers(name), format!("the device lacks {}", name.to_string_lossy()));
            if [Api::Nv.extension(), Api::Nvx.extension(), image_view_handle::NAME].contains(name) {
                self.require_supplied(is_there, reason)?;
            } else {
                require(is_there, reason)?;
            }
        }
        // The runner chose this case for the route that it probed. A hung GPU is worth asking twice.
        if let Some(objection) = self.scope.objection(self.setup.target_of(&adapter)?) {
            bail!("the route has changed since the run began, and the case cannot run now: {objection}");
        }
        adapter.open_with(options, more)
    }

    /// A device that nothing has used.
    pub fn new_device(&self) -> Result<Device> {
        self.device_with(&self.device_options(), &mut [])
    }

    /// The usual device. Earlier cases of a batch may have used it.
    pub fn device(&self) -> Result<Device> {
        let Some(shared) = &self.shared_device else { return self.new_device() };
        let mut shared = shared.lock();
        let device = shared.take().map_or_else(|| self.new_device(), Ok)?;
        Ok(shared.insert(device).clone())
    }

    pub fn new_rig(&self) -> Result<Rig> {
        Rig::new(self.new_device()?)
    }

    pub fn rig_with(&self, options: &DeviceOptions) -> Result<Rig> {
        Rig::new(self.device_with(options, &mut [])?)
    }

    pub fn rig(&self) -> Result<Rig> {
        Rig::new(self.device()?)
    }

    /// The one of these cubins that the device runs. Each comes with its architecture: 90 for `sm_90`.
    pub fn choose_cubin(&self, device: &Device, cubins: &[(u32, &'static [u8])]) -> Result<&'static [u8]> {
        let capability = device.adapter().compute_capability();
        let found = cubins.iter().find(|&&(sm, cubin)| match capability {
            Some((major, minor)) => major == sm / 10 && minor >= sm % 10,
            // A driver with NVX alone does not report the architecture.
            None => device.module(cubin).inspect_err(|_| drop(self.take_messages())).is_ok(),
        });
        let &(_, cubin) = found.ok_or_else(|| skip("the harness has no cubin for this architecture"))?;
        if matches!(self.target, Target::Soft | Target::Shader) {
            self.unless_refused(device.module(cubin), &["machine code|cubin"])?;
        }
        Ok(cubin)
    }

    /// Adds a remark, such as a measurement, to a passing case's report.
    pub fn note(&self, note: impl Into<String>) {
        self.note.lock().push(note.into());
    }

    pub fn add_forms(&self, forms: Vec<Form>) {
        self.forms.lock().extend(forms);
    }

    pub fn take_forms(&mut self) -> Vec<Form> {
        std::mem::take(self.forms.get_mut())
    }

    /// Takes the warnings and errors that the implementation has sent. The case thereby expects them.
    pub fn take_messages(&self) -> Vec<Message> {
        let is_violation =
            |message: &Message| ["VUID-", "SYNC-", "UNASSIGNED-"].iter().any(|it| message.id.starts_with(it));
        let heard = self.messages.take().into_iter().filter(|message| message.id != "Loader Message");
        let (violations, others): (Vec<_>, Vec<_>) = heard.partition(is_violation);
        self.violations.lock().extend(violations.into_iter().filter(Message::is_error));
        others
    }

    /// Returns the error message that names all of `facts` (see `mentions`). A driver owes no message.
    fn error_naming(&self, facts: &[&str]) -> Result<String> {
        let errors: Vec<_> = self.take_messages().into_iter().filter(Message::is_error).map(|it| it.text).collect();
        match errors.iter().find(|text| facts.iter().all(|fact| mentions(text, fact))) {
            Some(text) => Ok(text.clone()),
            None if self.target == Target::Native => Ok("the driver does not say why".into()),
            None => bail!("no error message names {facts:?}; the messenger got {errors:?}"),
        }
    }

    /// Checks that one error message names all of `facts`.
    pub fn expect_message(&self, facts: &[&str]) -> Result<()> {
        self.error_naming(facts).map(drop)
    }

    /// Checks that a launch lost the device, with a message that names `facts`.
    pub fn expect_fault<T>(&self, outcome: Result<T>, facts: &[&str]) -> Result<()> {
        expect_lost("the launch", outcome)?;
        self.expect_message(facts)
    }

    /// Checks that an attempt with invalid input was declined, with a message that names `facts`. For valid input,
    /// see `unless_refused`.
    pub fn expect_rejection<T>(&self, attempt: Result<T>, facts: &[&str]) -> Result<()> {
        let Err(error) = attempt else { bail!("it was accepted, where an error should name {facts:?}") };
        expect_declined(error)?;
        self.expect_message(facts)
    }

    /// The error with which a case ends when valid work was declined: a refusal if a message names `facts`, and
    /// otherwise a failure.
    pub fn refusal(&self, facts: &[&str]) -> anyhow::Error {
        self.error_naming(facts).map_or_else(|failure| failure, refused)
    }

    /// The result of a valid attempt. If it was declined, the error is a `refusal`.
    pub fn unless_refused<T>(&self, attempt: Result<T>, facts: &[&str]) -> Result<T> {
        attempt.or_else(|error| {
            expect_declined(error)?;
            Err(self.refusal(facts))
        })
    }

    /// Destroys the instance and the shared device.
    pub fn close(&mut self) {
        self.shared_device.iter_mut().for_each(|shared| *shared.get_mut() = None);
        self.instance.take();
    }

    /// Ends a case. Returns its notes, or the errors that it did not expect.
    pub fn finish(&mut self) -> Result<String> {
        let notes = std::mem::take(self.note.get_mut());
        let mut errors = self.take_messages();
        errors.retain(Message::is_error);
        errors.append(self.violations.get_mut());
        if let Some(first) = errors.first() {
            bail!("{} unexpected error message(s), first {}: {}", errors.len(), first.id, first.text);
        }
        Ok(notes.join("; "))
    }
}

/// Checks the result with which a call was declined. vk.xml lists no `VK_ERROR_INITIALIZATION_FAILED` for
/// `vkEndCommandBuffer`, which gives `VK_ERROR_UNKNOWN` in its place.
fn expect_declined(error: anyhow::Error) -> Result<()> {
    let is_from_recording = error.chain().any(|cause| cause.to_string().starts_with("vkEndCommandBuffer"));
    match result_of(&error) {
        Some(vk::Result::ERROR_INITIALIZATION_FAILED) if !is_from_recording => Ok(()),
        Some(vk::Result::ERROR_UNKNOWN) if is_from_recording => Ok(()),
        Some(_) => Err(error.context("that is not the result with which this call declines")),
        None => Err(error),
    }
}
