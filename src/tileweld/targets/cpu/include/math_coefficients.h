/* Written by tools/fit_coefficients.py. Each error is relative, before the coefficients are rounded. */

/* exp(x) = 1 + x P(x), with P on [-0.3467, 0.3467]: error 9.2e-08. */
#define TW_P_EXP_F32(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, 0.0082903f, 0.041898098f), 0.16667637f), 0.49999148f), 0.9999997f)

/* exp(x) = 1 + 2^32 x P(x), with P on [-0.3467, 0.3467]: error 9.2e-08. */
#define TW_P_SCALED_EXP_F32(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, 1.930236e-12f, 9.755161e-12f), 3.8807367e-11f), 1.1641334e-10f), \
    2.3283057e-10f)

/* expm1(x) = x + x^2 P(x), with P on [-0.347, 0.347]: error 5.4e-10. */
#define TW_P_EXPM1_F32(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, 0.00019907711f, 0.0013933753f), 0.008333286f), 0.041666463f), \
    0.16666667f), 0.5f)

/* expm1(x) = x + x^2 P(x), with P on [-0.347, 0.347]: error 5.5e-19. */
#define TW_P_EXPM1_F64(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, \
    2.092168956310897e-09, 2.5105338093087522e-08), 2.7557252619677267e-07), 2.7557255108533884e-06), \
    2.480158734763587e-05), 0.00019841269875051288), 0.0013888888888874279), 0.008333333333326068), \
    0.041666666666666685), 0.1666666666666667), 0.5)

/* expm1(x) = x + x^2 P(x), with P on [-0.347, 0.347]: error 5.4e-10. */
#define TW_P_POW_EXPM1_F64(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, 0.000199077118797502, 0.0013933753939389501), \
    0.0083332858428662), 0.0416664639792478), 0.16666666756798462), 0.5000000013562096)

/* atanh(x) = x + x^3 P(x^2), with P on [0, 0.02945]: error 8.0e-10. */
#define TW_P_ATANH_F32(x) \
    tw_fma(x, tw_fma(x, 0.14935684f, 0.1998878f), 0.33333388f)

/* atanh(x) = x + x^3 P(x^2), with P on [0, 0.02945]: error 1.2e-18. */
#define TW_P_ATANH_F64(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, 0.07397989543614478, 0.07657025541596456), \
    0.09091782082178088), 0.11111099289564794), 0.1428571437115031), 0.19999999999707604), 0.3333333333333367)

/* atanh(x) = x + x^3 P(x^2), with P on [0, 0.02945]: error 4.8e-12. */
#define TW_P_POW_ATANH_F64(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, 0.11790958009753683, 0.14268662476501123), 0.20000167429145213), \
    0.33333332823660977)

/* atanh(x) = x + x^3 / 3 + x^5 P(x^2), with P on [0, 0.02945]: error 7.3e-23. */
#define TW_P_ATANH_TAIL_F64(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, 0.059946724400880995, \
    0.05837389429786066), 0.06668159681327931), 0.07692278410367676), 0.09090909435523808), 0.1111111110876526), \
    0.14285714285722567), 0.1999999999999999)

/* sin(x) = x + x^3 P(x^2), with P on [0, 0.7396]: error 7.9e-09. */
#define TW_P_SIN_F32(x) \
    tw_fma(x, tw_fma(x, -0.00019450535f, 0.008331646f), -0.16666646f)

/* sin(x) = x + x^3 P(x^2), with P on [0, 0.6178]: error 3.7e-18. */
#define TW_P_SIN_F64(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, 1.5895981505429189e-10, -2.5050743597092207e-08), \
    2.7557313595616765e-06), -0.00019841269829517827), 0.008333333333322033), -0.1666666666666663)

/* cos(x) = 1 + x^2 P(x^2), with P on [0, 0.7396]: error 1.6e-10. */
#define TW_P_COS_F32(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, 2.4299252e-05f, -0.0013885695f), 0.041666586f), -0.5f)

/* cos(x) = 1 + x^2 P(x^2), with P on [0, 0.6178]: error 3.9e-20. */
#define TW_P_COS_F64(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, -1.135310028363043e-11, 2.0875578496081918e-09), \
    -2.755731308891676e-07), 2.4801587283986025e-05), -0.001388888888886179), 0.04166666666666647), -0.5)

/* atan(x) = x + x^3 P(x^2), with P on [0, 1]: error 1.7e-08. */
#define TW_P_ATAN_F32(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, 0.0029206832f, -0.016367879f), \
    0.043211754f), -0.07552202f), 0.10665997f), -0.14211053f), 0.19993773f), -0.33333153f)

/* atan(x) = x + x^3 P(x^2), with P on [0, 1]: error 4.6e-18. */
#define TW_P_ATAN_F64(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, 1.3226980346873688e-05, \
    -0.00015217985348797396), 0.000831409376057022), -0.002885165979653839), 0.007196983589240348), \
    -0.013901238339998899), 0.021985573734209323), -0.029904445651530397), 0.0366422822138716), \
    -0.04219197253062959), 0.04722329236487019), -0.05253520636611722), 0.05880528287651295), -0.06666404138208126), \
    0.07692279849334617), -0.09090907003869096), 0.11111111007076842), -0.14285714282576867), 0.1999999999995149), \
    -0.3333333333333307)

/* tanh(x) = x P(x^2) / Q(x^2), with P on [0, 72.25]: error 1.2e-08. */
#define TW_P_TANH_F32(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, 1.43331755e-08f, 2.1299495e-05f), 0.0035370854f), 0.13415866f), 1.0f)
#define TW_Q_TANH_F32(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, 8.1719503e-07f, 0.00033537834f), 0.026034517f), 0.46749192f), 1.0f)

/* erf(x) = x P(x^2) / Q(x^2), with P on [0, 14.44]: error 1.2e-08. */
#define TW_P_ERF_F32(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, 2.151036e-06f, 0.00028651007f), 0.003615103f), 0.052310813f), \
    0.1862502f), 1.1283791f)
#define TW_Q_ERF_F32(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, 3.9213566e-05f, 0.0011351084f), 0.014667323f), 0.11249221f), \
    0.49839288f), 1.0f)

/* erf(x) = x + x P(x^2), with P on [0, 1]: error 7.3e-18. */
#define TW_P_ERF_F64(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, \
    -7.779451093673514e-10, 1.3710970686911061e-08), -1.620631141202946e-07), 1.6447131250034472e-06), \
    -1.492471227462154e-05), 0.00012055293575395945), -0.0008548325929261211), 0.00522397760611729), \
    -0.026866170643111312), 0.11283791670944184), -0.3761263890318352), 0.12837916709551256)

/* erfc(x) = exp(-x^2) P(2 / (x + 2) - 1 / 2), with P on [-0.25, 0.1667]: error 1.2e-19. */
#define TW_P_ERFC_F64(x) \
    tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, tw_fma(x, \
    tw_fma(x, tw_fma(x, 0.013281149866991165, -0.05979887805067792), 0.055936503786441286), 0.028330175425533698), \
    -0.08927713160826825), 0.011148637459239512), 0.1256931999670905), -0.05421716452999417), -0.22391877643247707), \
    0.059726278482609745), 0.6318286481270029), 0.9666327769698329), 0.8543716948279165), 0.25539567631050575)

/* 2 / pi in words of 64 bits, starting with its integer part. */
#define TW_TWO_OVER_PI \
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561, \
    0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41, \
    0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, \
    0x4f463f669e5fea2d, 0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab
