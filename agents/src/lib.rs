//! Who plays and who learns: the actors, the registry of weights, the workers and the tools.
//!
//! | Actor | Owns | Messages |
//! |---|---|---|
//! | [`Role`] | its sampling settings and its prompt encoding | [`Generate`], [`ScoreChoices`] |
//! | `Sampler` | the queue of prompts for one group of workers | `Enqueue`, `Flush` |
//! | [`Learner`] | one policy's optimizer, and the right to publish its versions | [`Update`], [`Reset`], [`GetOptimizer`], [`SetOptimizer`] |
//!
//! This crate knows nothing of scenarios or rewards. It is internal to coevo: only what
//! `coevo-engine` exports is stable.

mod actor;
mod api;
mod learn;
mod process;
mod registry;
mod retry;
mod role;
mod tools;
mod workers;

pub use actor::{ask, catch_panic, try_join_in_order};
pub use api::{
    AgentEnd, AgentEvent, ApiServer, OutsideAgent, ServedRole, ServerSettings, serve_roles,
};
pub use coevo_backbone::{
    BatchLimits, Device, Devices, Error, InitShape, Model, ModelSource, Optimizer, PoolingModel,
    PoolingTask, Progress, Provenance, Quantization, Result, SamplingParams, Sequence, ToolCall,
    ToolChoice, Tools, Truncation, Weights, adapter_files, export_adapter, export_model, serve,
};
pub use learn::{
    Example, GetOptimizer, Learner, Normalization, Objective, Reset, RoleBatch, SetOptimizer,
    TurnBatch, TurnLoss, Update,
};
pub use process::{ProcessConfig, StderrSink, kill_children};
pub use registry::{PinnedVersions, PolicyRef, Registry};
pub use role::{
    Chat, ChatMessage, Completion, Encoded, Endpoint, EndpointSettings, Endpoints, FinishReason,
    Generate, Generation, GenerationRequest, GivenReply, Pending, ReplyLimits, Role, Sample,
    ScoreChoices,
};
pub use tools::{MAX_INSTANCES, Mcp, Pooling, Program, Python, PythonLimits, Session, Sql, Tool};
pub use workers::{
    Balance, CallerId, Cluster, ClusterStats, Placement, PlacementGroup, Worker, WorkerGroup,
};
