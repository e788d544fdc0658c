from graphnest.di import module


@module()
class WebhooksModule: ...
