//! How each command is hooked. vk.xml's `tasks` attribute decides, but for the exceptions here.

use crate::registry::Command;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Goes to the current piece, after any launches that precede it.
    Action,
    /// Is also logged, and replayed into later pieces.
    State,
    /// Starts or ends a stretch in which the command buffer cannot be cut.
    BeginPass,
    EndPass,
    /// Opens or closes the named scope, which a cut closes and opens again.
    Open(&'static str),
    Close(&'static str),
    /// Is an action after which the command buffer cannot be cut.
    Uncuttable,
    /// Has a written hook, not a generated one.
    Written,
}

pub fn kind(command: &Command) -> Kind {
    match &command.name["vkCmd".len()..] {
        "CudaLaunchKernelNV"
        | "CuLaunchKernelNVX"
        | "PipelineBarrier"
        | "PipelineBarrier2"
        | "WaitEvents"
        | "WaitEvents2"
        | "SetEvent2"
        | "ExecuteCommands"
        | "BeginRendering"
        | "BindShadersEXT"
        | "BindResourceHeapEXT"
        | "BindSamplerHeapEXT"
        | "BeginQuery"
        | "EndQuery"
        | "BeginQueryIndexedEXT"
        | "EndQueryIndexedEXT"
        | "ResetQueryPool"
        | "CopyQueryPoolResults"
        | "CopyQueryPoolResultsToMemoryKHR"
        | "PreprocessGeneratedCommandsEXT"
        | "PushDescriptorSet"
        | "PushDescriptorSet2"
        | "PushDescriptorSetWithTemplate"
        | "PushDescriptorSetWithTemplate2" => Kind::Written,

        "BeginRenderPass" | "BeginRenderPass2" | "BeginVideoCodingKHR" => Kind::BeginPass,
        "EndRenderPass" | "EndRenderPass2" | "EndRendering" | "EndRendering2KHR" | "EndVideoCodingKHR" => Kind::EndPass,

        "BeginConditionalRenderingEXT" | "BeginConditionalRendering2EXT" => Kind::Open("Condition"),
        "EndConditionalRenderingEXT" => Kind::Close("Condition"),
        "BeginDebugUtilsLabelEXT" => Kind::Open("Label"),
        "EndDebugUtilsLabelEXT" => Kind::Close("Label"),
        "DebugMarkerBeginEXT" => Kind::Open("Marker"),
        "DebugMarkerEndEXT" => Kind::Close("Marker"),

        // State that ends with its render pass, so that it never meets a cut.
        "NextSubpass"
        | "NextSubpass2"
        | "BeginTransformFeedbackEXT"
        | "EndTransformFeedbackEXT"
        | "BeginTransformFeedback2EXT"
        | "EndTransformFeedback2EXT"
        | "BeginPerTileExecutionQCOM"
        | "EndPerTileExecutionQCOM"
        | "SetRenderingAttachmentLocations"
        | "SetRenderingInputAttachmentIndices" => Kind::Action,
        // Marks, which a replay would double.
        "InsertDebugUtilsLabelEXT" | "DebugMarkerInsertEXT" => Kind::Action,

        // Measurements that last until another command ends them, and that a cut can neither pause nor repeat.
        "BeginGpaSessionAMD"
        | "EndGpaSessionAMD"
        | "BeginGpaSampleAMD"
        | "EndGpaSampleAMD"
        | "CopyGpaSessionResultsAMD"
        | "BeginShaderInstrumentationARM"
        | "EndShaderInstrumentationARM" => Kind::Uncuttable,

        _ if command.sets_state && !command.returns_result => Kind::State,
        _ => Kind::Action,
    }
}

/// What the program calls the scope that a command opens.
pub fn scope_name(command: &Command) -> &'static str {
    match command.name.as_str() {
        "vkCmdBeginDebugUtilsLabelEXT" => "hook::label_name(p_label_info)",
        "vkCmdDebugMarkerBeginEXT" => "hook::label_name(p_marker_info)",
        _ => "None",
    }
}

/// How a parameter or member says which state is set, as opposed to its value.
pub enum Selector {
    /// Calls that differ in it never replace each other.
    Exact,
    /// Each bit has state of its own.
    Mask,
    /// The first of a range of slots, such as bindings or bytes.
    First,
    /// The number of those slots. Without a first one, it is an exact selector.
    Count,
}

/// A call leaves the log once later ones have set all that it selects. So one selector too many costs a little memory,
/// and one too few loses state. A pipeline layout is none: whatever the layout, a later call overwrites the same slots.
pub fn selector(command: &Command, name: &str) -> Option<Selector> {
    let pushes = command.name.starts_with("vkCmdPush");
    let replaces_all = command.name.ends_with("WithCount") || command.name == "vkCmdSetVertexInputEXT";
    Some(match name {
        "dynamicOffsetCount" => return None,
        "pipelineBindPoint" | "set" | "samples" => Selector::Exact,
        "stageFlags" | "faceMask" => Selector::Mask,
        "offset" if pushes => Selector::First,
        "size" if pushes => Selector::Count,
        _ if name.starts_with("first") => Selector::First,
        _ if name.ends_with("Count") && !replaces_all => Selector::Count,
        _ => return None,
    })
}

/// An exact selector that the names do not show.
pub fn extra_selector(command: &Command) -> Option<&'static str> {
    match command.name.as_str() {
        "vkCmdPushConstants2" => Some("hook::push_bank(p_push_constants_info)"),
        "vkCmdPushDataEXT" => Some("hook::push_bank(p_push_data_info)"),
        // Each binding may or may not bring a stride, and one without leaves the earlier stride in force.
        "vkCmdBindVertexBuffers3KHR" => Some("hook::strides_set(p_binding_infos, first_binding, binding_count)"),
        _ => None,
    }
}

/// The commands whose state this one invalidates, and which would be invalid if they were replayed before it.
pub fn invalidates(command: &Command) -> &'static [&'static str] {
    match command.name.as_str() {
        "vkCmdBindDescriptorBuffersEXT" => {
            &["vkCmdSetDescriptorBufferOffsetsEXT", "vkCmdSetDescriptorBufferOffsets2EXT"]
        }
        _ => &[],
    }
}

pub const SHAPES_FOR_WRITTEN_HOOKS: [&str; 4] = [
    "VkBindHeapInfoEXT",
    "VkDeviceGroupCommandBufferBeginInfo",
    "VkCommandBufferInheritanceConditionalRenderingInfoEXT",
    "VkCommandBufferInheritanceDescriptorHeapInfoEXT",
];
