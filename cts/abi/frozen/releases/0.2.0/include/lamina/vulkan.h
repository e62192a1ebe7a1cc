/* What a Vulkan host needs from the `vulkan` driver. Compiles as C99, with no Vulkan header:
 * dispatchable handles are `void*`, and the others `uint64_t`. */
#ifndef LAMINA_VULKAN_H_
#define LAMINA_VULKAN_H_

#include <lamina/lamina.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Valid while the driver lives. Lamina's buffers are exclusive to `queue_family`. */
typedef struct lamina_vulkan_device_t {
  void* instance;
  void* physical_device;
  void* device;
  uint32_t queue_family;
  uint32_t first_queue; /* the driver submits to `queue_count` queues from this index on */
  uint32_t queue_count;
  uint32_t reserved[7];
} lamina_vulkan_device_t;

/* A span as Vulkan names it. The buffer is bound to the start of the memory, and both are shared
 * with the span's neighbours. Host-visible memory is already mapped. Memory that is exportable as a
 * descriptor, or was imported from one, belongs to VK_QUEUE_FAMILY_EXTERNAL: commands that use it
 * acquire it first and release it afterwards. */
typedef struct lamina_vulkan_buffer_t {
  uint64_t buffer; /* VkBuffer */
  uint64_t memory; /* VkDeviceMemory */
  uint64_t offset;
  uint64_t size;
  uint64_t reserved[4];
} lamina_vulkan_buffer_t;

#define LAMINA_CAPABILITY_VULKAN "lamina.vulkan"
typedef struct lamina_vulkan_table_t {
  uint64_t struct_size;
  void (*query_device)(void* context, lamina_vulkan_device_t* out_device);
  lamina_status_t (*query_buffer)(void* context, const lamina_span_t* span,
                                  lamina_vulkan_buffer_t* out_buffer);
  /* Calls `function` at once with a VkCommandBuffer of the driver's that is recording, and queues
   * the result. The commands see all earlier writes on `stream`, and later work and the host see
   * theirs. On the host stream they are done on return. `function` must not call Lamina. */
  lamina_status_t (*record)(void* context, void (*function)(void* user, void* command_buffer),
                            void* user, lamina_stream_t* stream);
  /* The same for the host's own primary VkCommandBuffer, which must stay executable until `stream`
   * has passed it. It may reach its queue after the call returns. */
  lamina_status_t (*submit)(void* context, void* command_buffer, lamina_stream_t* stream);
  /* The driver submits from any thread. A host that uses one of the driver's VkQueues itself holds
   * its lock meanwhile, one lock at a time, and calls Lamina only to unlock it. */
  void (*lock_queue)(void* context, void* queue);
  void (*unlock_queue)(void* context, void* queue);
} lamina_vulkan_table_t;

#ifdef __cplusplus
}
#endif

#endif /* LAMINA_VULKAN_H_ */
