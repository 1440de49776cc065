//! What the templates for pushed descriptors read and set, so that a push with one can be kept.

use std::{ops::Range, sync::Arc};

use ash::vk::{self, DescriptorType as Type};
use cuvee_ffi::commands::Command;
use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::Key;

/// What describes each descriptor of some type.
pub enum Payload {
    Images,
    Buffers,
    /// A buffer view or an acceleration structure.
    Handles,
    Bytes,
}

impl Payload {
    pub fn of(kind: Type) -> Self {
        match kind {
            Type::UNIFORM_BUFFER
            | Type::STORAGE_BUFFER
            | Type::UNIFORM_BUFFER_DYNAMIC
            | Type::STORAGE_BUFFER_DYNAMIC => Self::Buffers,
            Type::SAMPLER
            | Type::COMBINED_IMAGE_SAMPLER
            | Type::SAMPLED_IMAGE
            | Type::STORAGE_IMAGE
            | Type::INPUT_ATTACHMENT
            | Type::SAMPLE_WEIGHT_IMAGE_QCOM
            | Type::BLOCK_MATCH_IMAGE_QCOM => Self::Images,
            Type::INLINE_UNIFORM_BLOCK => Self::Bytes,
            _ => Self::Handles,
        }
    }
}

/// One device's templates for pushed descriptors.
#[derive(Default)]
pub struct Templates(RwLock<FxHashMap<vk::DescriptorUpdateTemplate, Arc<Template>>>);

pub struct Template {
    /// The bytes that it reads, from the data pointer.
    pub extent: Range<usize>,
    /// The descriptors that it sets.
    pub keys: Vec<Key>,
}

impl Templates {
    pub fn add(
        &self,
        handle: vk::DescriptorUpdateTemplate,
        info: &vk::DescriptorUpdateTemplateCreateInfo,
        entries: &[vk::DescriptorUpdateTemplateEntry],
    ) {
        let entries = entries.iter().filter(|entry| entry.descriptor_count > 0);
        let extents = entries.clone().map(|entry| {
            let all_but_last = (entry.descriptor_count as usize - 1) * entry.stride;
            let size = match Payload::of(entry.descriptor_type) {
                Payload::Images => all_but_last + size_of::<vk::DescriptorImageInfo>(),
                Payload::Buffers => all_but_last + size_of::<vk::DescriptorBufferInfo>(),
                Payload::Handles => all_but_last + size_of::<u64>(),
                Payload::Bytes => entry.descriptor_count as usize,
            };
            entry.offset..entry.offset + size
        });
        let extent = extents.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        let keys = entries.map(|entry| {
            let selectors = [info.pipeline_bind_point.as_raw() as u32, info.set, entry.dst_binding];
            Key::new(Command::PushDescriptorSet, selectors).slots(entry.dst_array_element, entry.descriptor_count)
        });
        self.0.write().insert(handle, Arc::new(Template { extent, keys: keys.collect() }));
    }

    pub fn get(&self, handle: vk::DescriptorUpdateTemplate) -> Option<Arc<Template>> {
        self.0.read().get(&handle).cloned()
    }

    /// Whether it was one of these.
    pub fn remove(&self, handle: vk::DescriptorUpdateTemplate) -> bool {
        self.0.write().remove(&handle).is_some()
    }
}
