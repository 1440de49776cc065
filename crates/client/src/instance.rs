//! The loader and the instance.

use std::ffi::{CStr, CString};
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use ash::{ext, vk};

use crate::Messages;

/// The name of Cuvee's layer.
pub const LAYER_NAME: &CStr = c"VK_LAYER_CUVEE_cuda";

const LOADER: &str = if cfg!(windows) { "vulkan-1.dll" } else { "libvulkan.so.1" };

/// The system's Vulkan loader, opened once for the process.
pub fn entry() -> Result<&'static ash::Entry> {
    static OPENED: OnceLock<Result<(ash::Entry, libloading::Library), String>> = OnceLock::new();
    let opened = OPENED.get_or_init(|| open_loader().map_err(|error| format!("{error:#}")));
    opened.as_ref().map(|(entry, _)| entry).map_err(|why| anyhow!("cannot open the Vulkan loader, {LOADER}: {why}"))
}

fn open_loader() -> Result<(ash::Entry, libloading::Library)> {
    // SAFETY: the loader's initialisers have no preconditions, the symbol has this type in every loader, and the
    // library is kept beside the entry for the life of the process.
    unsafe {
        let library = libloading::Library::new(LOADER)?;
        let get_instance_proc_addr = *library.get(b"vkGetInstanceProcAddr\0")?;
        Ok((ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr }), library))
    }
}

/// What to ask of a new instance. `VK_EXT_debug_utils` is always added where the loader has it.
#[derive(Clone, Debug)]
pub struct InstanceOptions {
    pub api_version: u32,
    /// The engine's name, by which layers and drivers know DXVK and its like.
    pub engine: Option<&'static CStr>,
    pub layers: Vec<CString>,
    pub extensions: Vec<&'static CStr>,
    /// Names and values of Cuvee's settings, to pass by `VK_EXT_layer_settings`.
    pub settings: Vec<(&'static CStr, &'static CStr)>,
    /// Where messages go. It can be read after the instance is gone, or shared between instances.
    pub messages: Arc<Messages>,
}

impl Default for InstanceOptions {
    fn default() -> Self {
        Self {
            api_version: vk::API_VERSION_1_3,
            engine: None,
            layers: Vec::new(),
            extensions: Vec::new(),
            settings: Vec::new(),
            messages: Arc::default(),
        }
    }
}

/// A `VkInstance` with a debug messenger. Clones share it.
#[derive(Clone)]
pub struct Instance(Arc<Inner>);

struct Inner {
    entry: &'static ash::Entry,
    raw: ash::Instance,
    api_version: u32,
    messenger: Option<(ext::debug_utils::Instance, vk::DebugUtilsMessengerEXT)>,
    messages: Arc<Messages>,
}

impl Instance {
    pub fn new(options: &InstanceOptions) -> Result<Self> {
        let entry = entry()?;
        let messages = options.messages.clone();
        let has_messenger = Self::offers(ext::debug_utils::NAME)?;
        let layers: Vec<_> = options.layers.iter().map(|name| name.as_ptr()).collect();
        let mut extensions: Vec<_> = options.extensions.iter().map(|name| name.as_ptr()).collect();
        if has_messenger && !options.extensions.contains(&ext::debug_utils::NAME) {
            extensions.push(ext::debug_utils::NAME.as_ptr());
        }
        let application = vk::ApplicationInfo::default().application_name(c"cuvee").api_version(options.api_version);
        let application = options.engine.map_or(application, |engine| application.engine_name(engine));
        let mut messenger_info = options.messages.messenger_info();
        let mut info = vk::InstanceCreateInfo::default()
            .application_info(&application)
            .enabled_layer_names(&layers)
            .enabled_extension_names(&extensions);
        if has_messenger {
            info = info.push_next(&mut messenger_info);
        }
        let values: Vec<_> = options.settings.iter().map(|(_, value)| value.as_ptr()).collect();
        let text = vk::LayerSettingEXT { ty: vk::LayerSettingTypeEXT::STRING, value_count: 1, ..Default::default() };
        let settings: Vec<_> = (options.settings.iter().zip(&values))
            .map(|((name, _), value)| vk::LayerSettingEXT {
                p_values: std::ptr::from_ref(value).cast(),
                ..text.layer_name(crate::LAYER_NAME).setting_name(name)
            })
            .collect();
        let mut settings_info = vk::LayerSettingsCreateInfoEXT::default().settings(&settings);
        if !settings.is_empty() {
            info = info.push_next(&mut settings_info);
        }
        let seen = messages.count();
        // SAFETY: `info` points only at locals, and `Inner` keeps the messages that its messenger appends to.
        let raw = unsafe { entry.create_instance(&info, None) }
            .map_err(|result| messages.explain(result, "vkCreateInstance", seen))?;
        let mut inner = Inner { entry, raw, api_version: options.api_version, messenger: None, messages };
        if has_messenger {
            let utils = ext::debug_utils::Instance::new(entry, &inner.raw);
            // SAFETY: the extension is enabled, and `Inner` destroys the messenger before it drops the messages.
            let messenger = unsafe { utils.create_debug_utils_messenger(&inner.messages.messenger_info(), None) }?;
            inner.messenger = Some((utils, messenger));
        }
        Ok(Self(Arc::new(inner)))
    }

    /// Whether the loader offers an instance extension.
    pub fn offers(extension: &CStr) -> Result<bool> {
        // SAFETY: a global query with no preconditions.
        let offered = unsafe { entry()?.enumerate_instance_extension_properties(None) }?;
        Ok(offered.iter().any(|offer| offer.extension_name_as_c_str() == Ok(extension)))
    }

    pub fn entry(&self) -> &'static ash::Entry {
        self.0.entry
    }

    /// The version that the instance asked for.
    pub fn api_version(&self) -> u32 {
        self.0.api_version
    }

    pub fn messages(&self) -> &Messages {
        &self.0.messages
    }
}

impl Deref for Instance {
    type Target = ash::Instance;

    fn deref(&self) -> &ash::Instance {
        &self.0.raw
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: every child holds a clone of the instance, so none is left.
        unsafe {
            if let Some((utils, messenger)) = &self.messenger {
                utils.destroy_debug_utils_messenger(*messenger, None);
            }
            self.raw.destroy_instance(None);
        }
    }
}
