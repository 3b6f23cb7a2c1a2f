// Other people's OpenAI clients, which a test bundles for the browser.
export { createOpenAI } from "@ai-sdk/openai";
export { createOpenAICompatible } from "@ai-sdk/openai-compatible";
export { ChatOpenAI, OpenAIEmbeddings } from "@langchain/openai";
export { tool as langChainTool } from "@langchain/core/tools";
export * as ai from "ai";
export { default as OpenAI } from "openai";
export { zodFunction, zodResponseFormat } from "openai/helpers/zod";
export { z } from "zod";
