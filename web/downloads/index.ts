// The download library: all HTTP, retries, hashes and storage of model files in a browser.
// The page imports this module. The client and Python use `engine/`. Neither is imported here.
export {
  download,
  type DownloadStatus,
  onDownloadStatus,
  pauseDownload,
  planDownload,
  removeItem,
} from "./downloads.js";
export { DownloadError, type DownloadReason, hasReason } from "./errors.js";
export {
  baseName,
  COMPANION_NAME,
  HUGGING_FACE_NAME,
  percentDecode,
  WEIGHTS_NAME,
} from "./file-names.js";
export { hashedFiles, sha256, verifyOnServer } from "./hashes.js";
export {
  entryLocation,
  hostOf,
  hubAddress,
  hubItemId,
  type HubLocation,
  isClosedMirror,
  isModelScope,
  type ModelLocation,
  parseLocation,
} from "./hubs/addresses.js";
export {
  CATALOGUE,
  type CatalogueEntry,
  DEFAULT_HUBS,
  entryTitle,
  type Hubs,
  modelScopeRepo,
} from "./hubs/catalogue.js";
export {
  ENGINE_ID_PREFIX,
  hasSameFiles,
  isFromServer,
  type Item,
  type ItemFile,
  type ItemSpec,
  type Kind,
  type Layout,
  publicLink,
  totalBytes,
} from "./item.js";
export {
  describeUrl,
  fileNameAt,
  type LookupResult,
  lookUpFiles,
  REVALIDATION_MILLISECONDS,
} from "./lookup.js";
export { storedBytes } from "./storage/files.js";
export {
  commitUpdates,
  isBeingWritten,
  libraryState,
  onLibraryChange,
  openLibrary,
  refreshLibrary,
  storedFiles,
  updateItem,
} from "./storage/records.js";
