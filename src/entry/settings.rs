//! Reads the settings that a program passes through `VK_EXT_layer_settings`.

use std::{
    ffi::{CStr, OsStr, OsString, c_char},
    os::unix::ffi::OsStrExt,
};

use ash::vk::{self, LayerSettingTypeEXT as Type};

use crate::{
    chain::{array, links},
    settings::{Given, LAYER_NAME, Origin},
};

/// # Safety
/// `info` must be valid for `vkCreateInstance`.
pub unsafe fn read(info: &vk::InstanceCreateInfo) -> Vec<Given> {
    // SAFETY: the caller vouches for the chain, and so for each setting's names and values.
    unsafe {
        let lists = links(info.p_next).filter(|link| link.0 == vk::StructureType::LAYER_SETTINGS_CREATE_INFO_EXT);
        let lists = lists.map(|link| link.1.cast::<vk::LayerSettingsCreateInfoEXT>().as_ref());
        let ours = lists
            .flat_map(|list| array(list.p_settings, list.setting_count))
            .filter(|setting| setting.layer_name_as_c_str() == Some(LAYER_NAME) && setting.value_count > 0);
        ours.map(|setting| {
            let key = setting.setting_name_as_c_str().unwrap_or_default().to_string_lossy().to_lowercase();
            Given {
                label: format!("the layer setting `{key}`"),
                key,
                value: first_value(setting),
                origin: Origin::Chosen,
            }
        })
        .collect()
    }
}

unsafe fn first_value(setting: &vk::LayerSettingEXT) -> OsString {
    let values = setting.p_values;
    // SAFETY: the caller's setting has a value of its type.
    unsafe {
        match setting.ty {
            Type::STRING => OsStr::from_bytes(CStr::from_ptr(*values.cast::<*const c_char>()).to_bytes()).to_owned(),
            Type::INT32 => (*values.cast::<i32>()).to_string().into(),
            Type::UINT32 => (*values.cast::<u32>()).to_string().into(),
            Type::INT64 => (*values.cast::<i64>()).to_string().into(),
            Type::UINT64 => (*values.cast::<u64>()).to_string().into(),
            other => format!("a value of the type {other:?}").into(),
        }
    }
}
