//! The descriptor sets that shaders index with handles, and the table that tells them what each slot holds.
//!
//! A handle may be made after a launch is recorded, or while it runs, so the sets are updated after they are bound. They
//! serve programs that use descriptor buffers or heaps too, since a command buffer may go from one kind to another.

use std::sync::Arc;

use ash::vk::{self, DescriptorBindingFlags as Flags, DescriptorType as Type};
use cuvee_spirv::images::{Binding, SAMPLER_SLOTS, SamplerEntry, Traits, ViewEntry};

use super::view::Descriptor;
use crate::{
    error::{Context, Result},
    next::Next,
    side::shader::memory::{Allocator, Buffer, HostUse},
};

/// Each binding with its type and its count, in order, where there are this many slots for views.
fn bindings(view_slots: u32) -> [(Binding, Type, u32); 4] {
    [
        (Binding::TABLE, Type::STORAGE_BUFFER, 1),
        (Binding::SAMPLERS, Type::SAMPLER, SAMPLER_SLOTS),
        (Binding::TEXTURES, Type::SAMPLED_IMAGE, view_slots),
        (Binding::SURFACES, Type::STORAGE_IMAGE, view_slots),
    ]
}

pub struct SetLayouts {
    next: Arc<Next>,
    pub handles: [vk::DescriptorSetLayout; 2],
}

impl SetLayouts {
    pub fn new(next: &Arc<Next>, most_views: u32) -> Result<Self> {
        let mut layouts = Self { next: next.clone(), handles: Default::default() };
        for (set, handle) in (0..).zip(&mut layouts.handles) {
            let sparse = Flags::UPDATE_AFTER_BIND | Flags::UPDATE_UNUSED_WHILE_PENDING | Flags::PARTIALLY_BOUND;
            let describe = |(binding, kind, count): (Binding, Type, u32)| {
                let layout = vk::DescriptorSetLayoutBinding::default().stage_flags(vk::ShaderStageFlags::COMPUTE);
                let flags = match kind {
                    Type::STORAGE_BUFFER => Flags::empty(),
                    Type::SAMPLER => sparse,
                    _ => sparse | Flags::VARIABLE_DESCRIPTOR_COUNT,
                };
                (layout.binding(binding.index).descriptor_type(kind).descriptor_count(count), flags)
            };
            let (bindings, flags): (Vec<_>, Vec<_>) =
                bindings(most_views).into_iter().filter(|it| it.0.set == set).map(describe).unzip();
            let mut flags = vk::DescriptorSetLayoutBindingFlagsCreateInfo::default().binding_flags(&flags);
            let info = vk::DescriptorSetLayoutCreateInfo::default()
                .flags(vk::DescriptorSetLayoutCreateFlags::UPDATE_AFTER_BIND_POOL)
                .bindings(&bindings);
            // SAFETY: the device has the features for these flags, and the counts are within its limits.
            *handle = unsafe { next.core.create_descriptor_set_layout(&info.push_next(&mut flags), None) }
                .context("making the layout of the images' descriptors")?;
        }
        Ok(layouts)
    }
}

impl Drop for SetLayouts {
    fn drop(&mut self) {
        // SAFETY: the device is being destroyed, or nothing was made of them. A null handle is allowed.
        self.handles.iter().for_each(|&it| unsafe { self.next.core.destroy_descriptor_set_layout(it, None) });
    }
}

pub struct Descriptors {
    next: Arc<Next>,
    pool: vk::DescriptorPool,
    pub sets: [vk::DescriptorSet; 2],
    table: Buffer,
    /// A view in a later slot is left out, and its handle is a fault.
    pub view_slots: u32,
}

impl Descriptors {
    /// Every slot is empty. `view_slots` must be within the layouts'.
    pub fn new(layouts: &SetLayouts, allocator: &Allocator, view_slots: u32) -> Result<Self> {
        let device = &layouts.next.core;
        let table = allocator.buffer(4 * u64::from(ViewEntry::start(view_slots + 1)), HostUse::Writes)?;
        let sizes =
            bindings(view_slots).map(|(_, ty, descriptor_count)| vk::DescriptorPoolSize { ty, descriptor_count });
        let info = vk::DescriptorPoolCreateInfo::default().flags(vk::DescriptorPoolCreateFlags::UPDATE_AFTER_BIND);
        // SAFETY: the device has the features for such a pool.
        let pool = unsafe { device.create_descriptor_pool(&info.max_sets(2).pool_sizes(&sizes), None) }?;
        let mut this = Self { next: layouts.next.clone(), pool, sets: Default::default(), table, view_slots };

        let counts = [view_slots; 2];
        let mut counts = vk::DescriptorSetVariableDescriptorCountAllocateInfo::default().descriptor_counts(&counts);
        let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool).set_layouts(&layouts.handles);
        // SAFETY: the pool has room for just these sets.
        this.sets.copy_from_slice(&unsafe { device.allocate_descriptor_sets(&info.push_next(&mut counts)) }?);
        let table = [this.table.descriptor()];
        this.update(Binding::TABLE, 0, vk::WriteDescriptorSet::default().buffer_info(&table), Type::STORAGE_BUFFER);
        Ok(this)
    }

    /// The slot must be empty.
    pub fn add_sampler(&mut self, slot: u32, sampler: vk::Sampler, entry: SamplerEntry) {
        let info = [vk::DescriptorImageInfo::default().sampler(sampler)];
        self.update(Binding::SAMPLERS, slot, vk::WriteDescriptorSet::default().image_info(&info), Type::SAMPLER);
        self.store(slot, entry.word());
    }

    pub fn remove_sampler(&mut self, slot: u32) {
        self.store(slot, 0);
    }

    /// The slot must be empty.
    pub fn add_view(&mut self, slot: u32, Descriptor { view, entry, .. }: &Descriptor) {
        if slot >= self.view_slots {
            return;
        }
        let (binding, kind) = match entry.traits.contains(Traits::SURFACE) {
            true => (Binding::SURFACES, Type::STORAGE_IMAGE),
            false => (Binding::TEXTURES, Type::SAMPLED_IMAGE),
        };
        // A handle comes with no layout, and this one allows every use.
        let info = [vk::DescriptorImageInfo::default().image_view(*view).image_layout(vk::ImageLayout::GENERAL)];
        self.update(binding, slot, vk::WriteDescriptorSet::default().image_info(&info), kind);
        // The first word lets shaders use the rest, so it comes last.
        for (index, word) in entry.words().into_iter().enumerate().rev() {
            self.store(ViewEntry::start(slot) + index as u32, word);
        }
    }

    /// The descriptor stays until the slot is filled again, but no shader reaches it.
    pub fn remove_view(&mut self, slot: u32) {
        if slot < self.view_slots {
            self.store(ViewEntry::start(slot), 0);
        }
    }

    fn update(&mut self, binding: Binding, slot: u32, write: vk::WriteDescriptorSet, kind: Type) {
        let write = write.dst_set(self.sets[binding.set as usize]).dst_binding(binding.index).dst_array_element(slot);
        // SAFETY: the binding has this type and this slot, which no pending launch uses, since the table shows it empty.
        unsafe { self.next.core.update_descriptor_sets(&[write.descriptor_type(kind)], &[]) };
    }

    fn store(&mut self, index: u32, word: u32) {
        assert!(index < ViewEntry::start(self.view_slots));
        self.table.store_word(index as usize, word);
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: the device is being destroyed, or the sets were never bound.
        unsafe { self.next.core.destroy_descriptor_pool(self.pool, None) };
    }
}
